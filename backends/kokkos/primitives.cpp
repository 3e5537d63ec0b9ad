// Implements the device primitives by forwarding them to the block that is running on this OS thread.
#include "perch/backend/primitives.hpp"

#include "backends/kokkos/block.hpp"
#include "core/support/error.hpp"
#include "perch/backend/async_copy.hpp"

namespace perch::detail::backend {

using reference::Block;
using reference::SyncPoint;
using Clock = std::chrono::steady_clock;

Dim3 thread_idx() { return Block::current().thread_idx(); }
Dim3 block_idx() { return Block::current().block_idx(); }
Dim3 block_dim() { return Block::current().config().block_dim; }
Dim3 grid_dim() { return Block::current().config().grid_dim; }
unsigned warp_size() { return Block::current().warp_size(); }
std::byte* shared_memory() { return Block::current().shared_memory(); }
std::byte* block_scratch(std::size_t bytes) { return Block::current().scratch(bytes); }

Dim3 cluster_dim() { return Block::current().config().cluster_dim; }
unsigned rank_in_cluster() { return Block::current().rank_in_cluster(); }
// NOLINTNEXTLINE(readability-non-const-parameter): on some backends the result is `own` itself.
std::byte* map_shared(std::byte* own, unsigned rank) { return Block::current().map_shared(own, rank); }

void sync_grid(std::uint32_t& /*arrivals*/) { Block::current().sync_in_block(SyncPoint::SyncGrid, false); }
void sync_cluster() { Block::current().sync_in_block(SyncPoint::SyncCluster, false); }
void sync_block() { Block::current().sync_in_block(SyncPoint::SyncBlock, false); }
bool block_any(bool vote) { return Block::current().sync_in_block(SyncPoint::BlockAny, vote); }
void sync_warp() { Block::current().sync_in_warp(SyncPoint::SyncWarp, 0); }
std::uint64_t ballot(bool vote) { return Block::current().sync_in_warp(SyncPoint::Ballot, vote ? 1 : 0); }
std::uint32_t shuffle(std::uint32_t value, unsigned source) {
  return static_cast<std::uint32_t>(Block::current().sync_in_warp(SyncPoint::Shuffle, value, source));
}

void observe_atomic(const void* word, std::uint64_t found, bool changed) {
  Block::current().observe_atomic(word, found, changed);
}

void observe_swap() { Block::current().observe_swap(); }

std::uint64_t ticks() {
  return static_cast<std::uint64_t>(std::chrono::nanoseconds(Clock::now().time_since_epoch()).count());
}

void sleep(std::uint32_t nanoseconds) { Block::current().sleep(std::chrono::nanoseconds(nanoseconds)); }

bool has_async_copy() { return reference::Machine::get().profile.has_async_copy; }

void trap(const char* cause) { Block::current().fault(cause); }

void trap_in_channel(std::string_view channel, const char* cause, std::uint64_t number) {
  Block::current().fault(concat(cause, number, " of channel ", channel));
}
void poll_channel(std::string_view channel, std::uint32_t slot, FunctionRef<bool()> poll) {
  Block::current().poll_channel({channel, slot}, poll);
}

}  // namespace perch::detail::backend
