// Allocates one kernel's K2K memory, sums up its metrics, and writes its blocks' routing tables.
#include "core/k2k/node.hpp"

#include <cstring>

namespace perch::detail {
namespace {

// A block may be reading the table, so every word is stored atomically.
template <class T>
void write_words(std::byte* to, std::span<const T> values) {
  const std::span<const std::byte> bytes = std::as_bytes(values);
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(std::uint64_t)) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[at], std::min(sizeof word, bytes.size() - at));
    std::atomic_ref(*reinterpret_cast<std::uint64_t*>(to + at)).store(word, std::memory_order::release);
  }
}

std::uint32_t longest_reply(const MailboxConfig& config) {
  return std::max(config.sizes.reply_bytes, config.sizes.returns_span ? config.layout.max_span_bytes : 0);
}

}  // namespace

K2kNode::K2kNode(KernelInstance& instance, const wire::K2kParams& layout, wire::RingShape shape)
    : instance_(instance),
      info_{{}, narrow(instance.mailboxes().size()), longest_reply(instance.mailbox_config()), shape},
      cluster_size_(narrow(ServingBlocks(instance.descriptor(), instance.options()).in_a_cluster)),
      params_(layout),
      statuses_(runtime(), MemoryKind::Coherent, blocks(), sizeof(wire::K2kStatus) + layout.layout.bytes),
      own_rings_(runtime(), MemoryKind::Device, blocks(), layout.own_ring_bytes),
      tx_links_(blocks()) {
  params_.k2k_statuses = statuses_.bytes().data();
  params_.own_rings = own_rings_.bytes().data();
  if (instance.mailbox_config().sizes.has_long_replies) {
    // A poller reads a reply in whole pairs.
    params_.reply_buffer_bytes =
        wire::round_up(info_.max_reply_bytes + std::uint32_t{sizeof(wire::Payload12)}, wire::max_alignment);
    reply_buffers_ = Allocation(runtime(), MemoryKind::Device, std::size_t{blocks()} * params_.pollers,
                                params_.reply_buffer_bytes);
    params_.reply_buffers = reply_buffers_.bytes().data();
  }
  params_.polls = runtime().tuning().polls_per_clock_read;
  params_.publish_ticks = runtime().to_ticks(publish_interval);

  std::vector<Pair> neighbours;
  std::vector<Pair> selves;
  for (std::uint32_t block = 0; block < blocks(); ++block) {
    selves.push_back({block, block});
    for (std::uint32_t rank = 0; rank < cluster_size_; ++rank)
      neighbours.push_back({block, block - block % cluster_size_ + rank});
  }
  cluster_ =
      std::make_shared<LinkSet>(runtime(), LinkSet::Kind::Cluster, Receiver{info_}, neighbours, this, this);
  replies_ = std::make_shared<LinkSet>(runtime(), LinkSet::Kind::Reply, Receiver{info_}, selves, this, this);
  if (params_.shared_ring_bytes > 0) cluster_->shape.location = wire::RingLocation::Shared;
  for (const LinkSetPtr& set : {cluster_, replies_}) {
    for (Link& link : set->links) {
      const std::uint32_t ring = set == cluster_ ? link.blocks.from % cluster_size_ : cluster_size_;
      link.ring = params_.own_rings + link.blocks.to * params_.own_ring_bytes + ring * shape.bytes();
      link.is_routed = true;
    }
  }
}

void K2kNode::add_metrics(Metrics& metrics) const {
  metrics.k2k_handled = handled();
  metrics.k2k_refused = total(&wire::K2kStatus::refused);
  metrics.inbox_bytes = blocks() * params_.own_ring_bytes + reply_buffers_.bytes().size();
  const std::scoped_lock lock(inbound_mutex_);
  for (const LinkSetPtr& set : inbound_) metrics.inbox_bytes += set->rings.bytes().size();
}

void K2kNode::write_tables(std::vector<RoutingTable> tables) {
  const auto count = [](const auto& list) { return static_cast<std::uint16_t>(list.size()); };
  for (std::uint32_t block = 0; block < blocks(); ++block) {
    RoutingTable& table = tables[block];
    const wire::TableHeader header{count(table.routes), count(table.next_hops), count(table.tx_endpoints),
                                   count(table.rx_endpoints)};
    auto* const place = reinterpret_cast<std::byte*>(&status(block) + 1);
    // The seqlock's counter is odd while the table is being written.
    const std::atomic_ref version(status(block).version);
    version.store(version.load() + 1);
    write_words<wire::TableHeader>(place, {&header, 1});
    write_words<wire::RouteEntry>(place + params_.layout.routes, table.routes);
    write_words<wire::NextHop>(place + params_.layout.next_hops, table.next_hops);
    write_words<wire::Endpoint>(place + params_.layout.tx_endpoints, table.tx_endpoints);
    write_words<wire::Endpoint>(place + params_.layout.rx_endpoints, table.rx_endpoints);
    version.store(version.load() + 1);
    tx_links_[block] = std::move(table.tx_links);
  }
}

}  // namespace perch::detail
