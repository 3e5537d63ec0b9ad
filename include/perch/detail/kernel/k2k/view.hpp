// Finds the parts of a block's K2K state in shared memory, and loads that state at the start of an epoch.
// protocol/link.hpp and protocol/route_table.hpp have the invariants.
#pragma once

#include "perch/address.hpp"
#include "perch/detail/kernel/codegen.hpp"
#include "perch/detail/protocol/kernel_params.hpp"
#include "perch/device/atomic.hpp"

namespace perch::detail {

// Its holders keep a copy and not a reference, because an object that points into itself does not stay in
// registers.
class K2kView {
 public:
  K2kView() = default;
  PERCH_DEVICE K2kView(const wire::KernelParams& params, std::byte* shared_base, std::size_t state_bytes,
                       NoAggregation no_aggregation)
      : unaggregated(no_aggregation),
        params_(&params),
        shared_base_(shared_base),
        shared_(shared_base + wire::after_state(state_bytes)) {}

  [[nodiscard]] PERCH_DEVICE std::uint64_t epoch() const { return params_->epoch; }
  [[nodiscard]] PERCH_DEVICE std::uint32_t max_span_bytes() const { return params_->queue.max_span_bytes; }
  [[nodiscard]] PERCH_DEVICE const wire::K2kParams& params() const { return params_->k2k; }
  [[nodiscard]] PERCH_DEVICE wire::K2kShared& shared() const { return *as<wire::K2kShared>(shared_); }
  [[nodiscard]] PERCH_DEVICE wire::RxSlot& rx_slot(std::uint32_t poller, wire::PollerLayout layout) const {
    const std::uint32_t units = poller * (layout.stride / 16);
    return *reinterpret_cast<wire::RxSlot*>(as<Vec16>(shared_ + sizeof(wire::K2kShared)) + units);
  }
  [[nodiscard]] PERCH_DEVICE std::byte* reply_buffer(std::uint32_t poller) const {
    return params().reply_buffers + (block() * params().pollers + poller) * params().reply_buffer_bytes;
  }
  [[nodiscard]] PERCH_DEVICE wire::K2kStatus& status() const {
    return *as<wire::K2kStatus>(params().k2k_statuses + block() * (sizeof(wire::K2kStatus) + layout().bytes));
  }
  // Returns this block's own address, for messages of this type.
  [[nodiscard]] PERCH_DEVICE DestinationId self(std::uint32_t type) const {
    return {params().generation, static_cast<std::uint16_t>(block()),
            static_cast<std::uint8_t>(params().slot), static_cast<std::uint8_t>(type)};
  }
  // At grid scope, this counts the sends that were tried outside block 0, until that block publishes them.
  [[nodiscard]] PERCH_DEVICE AtomicRef<std::uint32_t> followers_refused() const {
    return AtomicRef(params_->workspace->refused);
  }

  // ---- The block's copy of its routing table ----

  [[nodiscard]] PERCH_DEVICE const wire::TableHeader& counts() const {
    return *in_table<wire::TableHeader>(0);
  }
  [[nodiscard]] PERCH_DEVICE wire::RouteEntry* routes() const {
    return in_table<wire::RouteEntry>(layout().routes);
  }
  [[nodiscard]] PERCH_DEVICE const wire::NextHop* next_hops() const {
    return in_table<wire::NextHop>(layout().next_hops);
  }
  [[nodiscard]] PERCH_DEVICE wire::Endpoint* tx() const {
    return in_table<wire::Endpoint>(layout().tx_endpoints);
  }
  [[nodiscard]] PERCH_DEVICE wire::Endpoint* rx() const {
    return in_table<wire::Endpoint>(layout().rx_endpoints);
  }

  // A block knows without a load from the ring when one of its own links is empty.
  [[nodiscard]] PERCH_DEVICE bool may_have_message(std::uint32_t rx, std::uint32_t position) const {
    const std::uint32_t own_sent = tx()[least(rx, wire::own_links - 1)].position;
    return rx >= wire::own_links || position != own_sent;
  }

  // ---- The whole block calls these at the ends of an epoch ----

  // The rings of a cluster's links are in shared memory during an epoch, if they fit. A cluster barrier must
  // separate these two from any use of the rings.
  PERCH_DEVICE void load_rings(ThreadGroup threads) const {
    threads.copy_units(as<Vec16>(saved_rings()), as<Vec16>(shared_rings()), params().shared_ring_bytes / 16);
  }
  PERCH_DEVICE void save_rings(ThreadGroup threads) const {
    threads.copy_units(as<Vec16>(shared_rings()), as<Vec16>(saved_rings()), params().shared_ring_bytes / 16);
  }

  // Copies the routing table as a seqlock's reader. It returns false if the host is writing the table. There
  // is no need to retry, because the host then ends this epoch anyway.
  [[nodiscard]] PERCH_DEVICE bool load_table(const LaunchContext& thread) const {
    const ThreadGroup threads{thread.thread_rank(), thread.block_size()};
    const SystemRef<std::uint64_t> version(status().version);
    const std::uint64_t before = threads.rank == 0 ? version.load(std::memory_order::acquire) : 0;
    if (threads.rank == 0) {
      shared() = {};
      shared().cached_route = wire::no_cached_route;
    }
    // The header is one word, so thread 0 reads it too. The barrier puts every other read after the
    // version's.
    fetch(threads, 0, sizeof(wire::TableHeader));
    thread.sync_block();
    fetch(threads, layout().routes, counts().routes * sizeof(wire::RouteEntry));
    fetch(threads, layout().next_hops, counts().next_hops * sizeof(wire::NextHop));
    fetch(threads, layout().tx_endpoints, counts().tx_endpoints * sizeof(wire::Endpoint));
    fetch(threads, layout().rx_endpoints, counts().rx_endpoints * sizeof(wire::Endpoint));
    fence<MemoryScope::System>(std::memory_order::acquire);
    thread.sync_block();
    if (thread.block_any(threads.rank == 0 && (before % 2 != 0 || version.load() != before))) return false;

    PERCH_DETAIL_ROLLED
    for (unsigned at = threads.rank; at < counts().tx_endpoints; at += threads.size)
      restore(tx()[at], thread.cluster_size());
    PERCH_DETAIL_ROLLED
    for (unsigned at = threads.rank; at < counts().rx_endpoints; at += threads.size)
      restore(rx()[at], thread.cluster_size());
    thread.sync_block();
    return true;
  }

  NoAggregation unaggregated;

 private:
  [[nodiscard]] PERCH_DEVICE static std::uint64_t block() { return backend::block_idx().x; }
  [[nodiscard]] PERCH_DEVICE const wire::TableLayout& layout() const { return params().layout; }
  template <class T>
  [[nodiscard]] PERCH_DEVICE T* in_table(std::uint32_t offset) const {
    return as<T>(shared_base_ + (params().table + offset));
  }
  [[nodiscard]] PERCH_DEVICE std::byte* shared_rings() const { return shared_base_ + params().rings; }
  [[nodiscard]] PERCH_DEVICE std::byte* saved_rings() const {
    return params().own_rings + block() * params().own_ring_bytes;
  }

  PERCH_DEVICE void fetch(ThreadGroup threads, std::uint32_t offset, std::size_t bytes) const {
    auto* const from = as<std::uint64_t>(reinterpret_cast<std::byte*>(&status() + 1) + offset);
    for (std::size_t at = threads.rank; at * sizeof(std::uint64_t) < bytes; at += threads.size)
      in_table<std::uint64_t>(offset)[at] = SystemRef<std::uint64_t>(from[at]).load();
  }

  // Reads an endpoint's position from its mirror, and points a cluster's link at the receiver's shared
  // memory.
  PERCH_DEVICE void restore(wire::Endpoint& endpoint, unsigned cluster_size) const {
    endpoint.position = SystemRef<std::uint32_t>(*endpoint.mirror).load();
    if (endpoint.shape.location != wire::RingLocation::Shared) return;
    const auto saved_at = static_cast<std::size_t>(endpoint.ring - params().own_rings);
    const auto receiver = static_cast<unsigned>(saved_at / params().own_ring_bytes);
    endpoint.ring = backend::map_shared(shared_rings() + (saved_at - receiver * params().own_ring_bytes),
                                        receiver % cluster_size);
  }

  const wire::KernelParams* params_ = nullptr;
  std::byte* shared_base_ = nullptr;
  std::byte* shared_ = nullptr;
};

}  // namespace perch::detail
