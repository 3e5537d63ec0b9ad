// See station.hpp.
#include "core/k2k/station.hpp"

#include <algorithm>
#include <cstring>

#include "core/actor.hpp"

namespace perch::detail {
namespace {

// A block may be reading it, so every word is stored atomically.
template <class T>
void write_words(std::byte* to, std::span<const T> values) {
  const std::span<const std::byte> bytes = std::as_bytes(values);
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(std::uint64_t)) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[at], std::min(sizeof word, bytes.size() - at));
    std::atomic_ref(*reinterpret_cast<std::uint64_t*>(to + at)).store(word, std::memory_order::release);
  }
}

}  // namespace

Station::Station(Actor& actor, const wire::Post& layout, wire::RingShape shape)
    : sightings(actor.options().grid_size),
      actor_(actor),
      blocks_(static_cast<std::uint32_t>(actor.options().grid_size)),
      cluster_size_(static_cast<std::uint32_t>(actor.options().cluster_size)),
      post_(layout),
      shape_(shape),
      bulletins_(actor.runtime(), MemoryKind::Coherent, blocks_,
                 sizeof(wire::Bulletin) + layout.layout.bytes),
      own_rings_(actor.runtime(), MemoryKind::Device, blocks_, layout.own_ring_bytes) {
  post_.bulletins = bulletins_.bytes().data();
  post_.own_rings = own_rings_.bytes().data();

  std::vector<Pair> neighbours;
  std::vector<Pair> selves;
  for (std::uint32_t block = 0; block < blocks_; ++block) {
    selves.push_back({block, block});
    for (std::uint32_t rank = 0; rank < cluster_size_; ++rank)
      neighbours.push_back({block, block - block % cluster_size_ + rank});
  }
  wire::RingShape answers = shape;
  answers.max_bytes = 0;
  answers_ = std::make_shared<Bundle>(actor.runtime(), Bundle::Kind::Answers, answers, selves);
  inbound_ = outbound = {std::make_shared<Bundle>(actor.runtime(), Bundle::Kind::Cluster, shape, neighbours),
                         answers_};
  for (const auto& bundle : inbound_) {
    bundle->from = bundle->to = this;
    bundle->sender = actor.name();
    for (Link& link : bundle->links) {
      link.is_routed = true;
      const std::uint32_t ring =
          bundle->kind == Bundle::Kind::Cluster ? link.blocks.from % cluster_size_ : cluster_size_;
      link.ring = post_.own_rings + link.blocks.to * post_.own_ring_bytes + ring * shape.bytes();
    }
  }
}

Runtime& Station::runtime() const { return actor_.runtime(); }

void Station::set_name(Name name) {
  post_.generation = name.generation;
  post_.slot = name.slot;
}

wire::End Station::end_of(const Bundle& bundle, const Link& link, std::uint32_t* copy) const {
  wire::RingShape shape = bundle.shape;
  if (bundle.kind == Bundle::Kind::Cluster && post_.ring_bytes_on_chip > 0) shape.site = wire::Site::Chip;
  return {link.ring, shape, 0, 0, copy};
}

std::uint64_t Station::total(std::uint64_t wire::Bulletin::* field) const {
  std::uint64_t sum = 0;
  for (std::uint32_t block = 0; block < blocks_; ++block) sum += read(block, field);
  return sum;
}

bool Station::has_letters() const {
  const std::scoped_lock lock(inbound_mutex_);
  return std::ranges::any_of(inbound_, &Bundle::has_letters);
}

bool Station::is_stalled(std::uint64_t term) const {
  for (std::uint32_t block = 0; block < blocks_; ++block) {
    if (read(block, &wire::Bulletin::stalled_term) < term) return false;
  }
  return true;
}

bool Station::is_held_up() const {
  return is_inactive(actor_.state()) || actor_.has_ended() || total(&wire::Bulletin::blocked_on) != 0;
}

std::size_t Station::inbox_bytes() const {
  const std::scoped_lock lock(inbound_mutex_);
  std::size_t bytes = blocks_ * post_.own_ring_bytes;
  for (const auto& bundle : inbound_) bytes += bundle->rings.bytes().size();
  return bytes;
}

bool Station::hears_from_afar() const {
  const std::scoped_lock lock(inbound_mutex_);
  return std::ranges::any_of(inbound_, [](const auto& bundle) {
    return bundle->kind == Bundle::Kind::Route && bundle->shape.site == wire::Site::Far;
  });
}

bool Station::has_near_answers() const {
  return actor_.blueprint().max_sends > 0 && answers_->shape.site != wire::Site::Far;
}

void Station::move_answers(Allocation rings) {
  const std::scoped_lock lock(inbound_mutex_);
  answers_->shape.site = wire::Site::Far;
  answers_->rings = std::move(rings);
  answers_->lay_out_rings();
}

Allocation Station::take_answer_rings() {
  return std::move(answers_->shape.site == wire::Site::Far ? answers_->rings : own_rings_);
}

void Station::set_inbound(Bundles bundles) {
  const std::scoped_lock lock(inbound_mutex_);
  inbound_.swap(bundles);
}

void Station::write(std::vector<Table> tables) {
  hops_.resize(blocks_);
  for (std::uint32_t block = 0; block < blocks_; ++block) {
    Table& table = tables[block];
    const auto count = [](const auto& list) { return static_cast<std::uint16_t>(list.size()); };
    const wire::TableHead head{count(table.peers), count(table.legs), count(table.outlets),
                               count(table.inlets)};
    auto* const place = reinterpret_cast<std::byte*>(&bulletin(block) + 1);
    const std::atomic_ref version(bulletin(block).version);
    version.store(version.load() + 1);
    write_words<wire::TableHead>(place, {&head, 1});
    write_words<wire::Peer>(place + post_.layout.peers, table.peers);
    write_words<wire::Leg>(place + post_.layout.legs, table.legs);
    write_words<wire::End>(place + post_.layout.outlets, table.outlets);
    write_words<wire::End>(place + post_.layout.inlets, table.inlets);
    version.store(version.load() + 1);
    hops_[block] = std::move(table.hops);
  }
}

const Table::Hop* Station::hop(std::uint32_t block, std::uint64_t outlet) const {
  return outlet < hops_[block].size() ? &hops_[block][outlet] : nullptr;
}

}  // namespace perch::detail
