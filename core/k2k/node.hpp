// One kernel's K2K memory: each block's status and routing table, the kernel's own rings, and the link sets
// that lead to it. A node is a vertex of the route graph. It implements the part of PeerFeature that concerns
// this kernel alone, and feature.hpp adds the part that involves others.
#pragma once

#include <set>

#include "core/k2k/diagnosis.hpp"
#include "core/k2k/table_builder.hpp"
#include "core/kernel/earlier_work.hpp"
#include "core/kernel/out_of_memory.hpp"

namespace perch::detail {

class K2kNode : public PeerFeature {
 public:
  // `layout` has all but the addresses, the DestinationId and the timing.
  K2kNode(KernelInstance& instance, const wire::K2kParams& layout, wire::RingShape shape);

  [[nodiscard]] KernelInstance& instance() const { return instance_; }
  [[nodiscard]] Runtime& runtime() const { return instance_.runtime(); }
  [[nodiscard]] NodeId id() const { return info_.name.generation; }
  // Returns how many blocks have links, which at grid scope is one.
  [[nodiscard]] std::uint32_t blocks() const { return info_.blocks; }
  [[nodiscard]] const ReceiverInfo& info() const { return info_; }
  // Describes this kernel to a sender on the given device.
  [[nodiscard]] Receiver as_receiver(const Runtime& seen_from) const {
    return {info_, kernel_label(instance_.name(), runtime().index(), seen_from.index())};
  }
  // Whether two of its blocks are linked without a route.
  [[nodiscard]] bool is_in_cluster(Pair pair) const {
    return pair.from / cluster_size_ == pair.to / cluster_size_;
  }

  // Allocates reply rings in host memory. This enters the driver.
  [[nodiscard]] Allocation allocate_reply_rings() const {
    const std::size_t bytes = replies_->shape.bytes();
    return allocate_or_explain(
        [&] { return Allocation(runtime(), MemoryKind::Coherent, blocks(), bytes); },
        [&] {
          return concat("kernel '", instance_.name(), "': replies from other devices and ranks need ",
                        blocks() * bytes, " bytes of pinned host memory, with grid_size ", blocks(),
                        " and inbox_capacity ", info_.shape.capacity(), "; lower one of those");
        });
  }

  // ---- For any thread. These only read memory ----

  [[nodiscard]] std::uint64_t read(std::uint32_t block, std::uint64_t wire::K2kStatus::* field) const {
    return std::atomic_ref(status(block).*field).load();
  }

  [[nodiscard]] std::uint64_t total(std::uint64_t wire::K2kStatus::* field) const {
    std::uint64_t sum = 0;
    for (std::uint32_t block = 0; block < blocks(); ++block) sum += read(block, field);
    return sum;
  }

  // Whether it has handled these messages of the host's, and has mirrored what their handlers sent.
  [[nodiscard]] bool has_settled(const EarlierWork& work) const {
    return work.are_messages_handled(
        [&](std::uint32_t block) { return read(block, &wire::K2kStatus::settled); });
  }
  // Whether it handles no messages unless the host does something.
  [[nodiscard]] bool is_stopped() const { return instance_.is_paused() || instance_.has_ended(); }
  // Whether it has something that it can run, or that waits only for an event. It may be in a long handler.
  [[nodiscard]] bool is_busy() const {
    return !is_stopped() && instance_.has_work() && (!is_stalled(1) || instance_.awaits_event());
  }
  // Whether no block can be in this epoch or an earlier one.
  [[nodiscard]] bool has_left(std::uint64_t epoch) const {
    return instance_.has_ended() || instance_.has_left(epoch) ||
           runtime().residency().was_withdrawn(instance_, epoch);
  }

  void add_params(wire::KernelParams& params) const override { params.k2k = params_; }
  void add_metrics(Metrics& metrics) const override;

  // A reply that the kernel waits for counts as work, because its request claimed a slot of the reply ring.
  [[nodiscard]] bool has_work() const override {
    const std::scoped_lock lock(inbound_mutex_);
    return std::ranges::any_of(inbound_, &LinkSet::has_messages);
  }

  [[nodiscard]] std::uint64_t handled() const override { return total(&wire::K2kStatus::handled); }
  [[nodiscard]] std::uint64_t progress() const override {
    return handled() + total(&wire::K2kStatus::settled);
  }

  [[nodiscard]] bool is_stalled(std::uint64_t epoch) const override {
    for (std::uint32_t block = 0; block < blocks(); ++block) {
      if (read(block, &wire::K2kStatus::stalled_epoch) < epoch) return false;
    }
    return true;
  }

  [[nodiscard]] bool has_off_device_senders() const override {
    const std::scoped_lock lock(inbound_mutex_);
    return std::ranges::any_of(inbound_, [](const LinkSetPtr& set) {
      return set->is_route() && set->shape.location == wire::RingLocation::System;
    });
  }

  [[nodiscard]] LocalSenders local_senders() const override {
    const std::scoped_lock lock(inbound_mutex_);
    const Resident* only = nullptr;
    for (const LinkSetPtr& set : inbound_) {
      if (set->local_sender == nullptr || set->local_sender == &instance_) continue;
      if (only != nullptr && only != set->local_sender) return {.exist = true};
      only = set->local_sender;
    }
    return {only != nullptr, only};
  }

  // ---- Under the graph mutex ----

  [[nodiscard]] const LinkSets& inbound() const { return inbound_; }
  [[nodiscard]] const LinkSet& replies() const { return *replies_; }
  [[nodiscard]] bool is_closed() const { return is_closed_; }
  // Whether messages from kernels wait for it, which may be requests. Replies to its own do not count.
  [[nodiscard]] bool holds_requests() const {
    return !has_handed_back_ && std::ranges::any_of(inbound_, [&](const LinkSetPtr& set) {
      return set != replies_ && set->has_messages();
    });
  }
  // Notes that the kernel has ended, and that its messages were handed back and their requests refused.
  void mark_handed_back() { has_handed_back_ = true; }
  [[nodiscard]] std::span<const TxLink> tx_links(std::uint32_t block) const { return tx_links_[block]; }
  // Publishes a table for each block, which its next epoch copies.
  void write_tables(std::vector<RoutingTable> tables);
  // Whether it can make requests, and its reply rings are in device memory.
  [[nodiscard]] bool has_device_reply_rings() const {
    return instance_.descriptor().max_sends > 0 && replies_->shape.location != wire::RingLocation::System;
  }

  // Has replies go to these rings in host memory, from the next table on.
  void move_reply_rings(Allocation rings) {
    const std::scoped_lock lock(inbound_mutex_);
    replies_->shape.location = wire::RingLocation::System;
    replies_->set_rings(std::move(rings));
  }

 protected:
  void set_name(DestinationId name) {
    info_.name = name;
    params_.generation = name.generation;
    params_.slot = name.slot;
    cluster_->receiver = replies_->receiver = {info_};
  }

  // Gives up the memory that holds the reply rings, because a reply may be written after the kernel is gone.
  [[nodiscard]] Allocation take_reply_memory() {
    return std::move(replies_->shape.location == wire::RingLocation::System ? replies_->rings : own_rings_);
  }

 private:
  friend class RouteGraph;

  [[nodiscard]] wire::K2kStatus& status(std::uint32_t block) const {
    return *reinterpret_cast<wire::K2kStatus*>(params_.k2k_statuses +
                                               block * (sizeof(wire::K2kStatus) + params_.layout.bytes));
  }

  KernelInstance& instance_;
  ReceiverInfo info_;
  std::uint32_t cluster_size_;
  wire::K2kParams params_;
  Allocation statuses_, own_rings_, reply_buffers_;
  LinkSetPtr cluster_, replies_;
  std::vector<std::vector<TxLink>> tx_links_;
  bool is_closed_ = false;
  bool has_handed_back_ = false;

  // The residency manager reads `inbound_` without the graph mutex. A writer holds both mutexes.
  mutable std::mutex inbound_mutex_;
  LinkSets inbound_;
};

using NodeSet = std::set<const K2kNode*>;

}  // namespace perch::detail
