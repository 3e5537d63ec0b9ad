// A block's K2K memory on chip: where its parts are, and bringing the routing table there.
// perch/detail/link.hpp has the invariants.
#pragma once

#include <cstddef>
#include <cstdint>

#include "perch/address.hpp"
#include "perch/detail/link.hpp"
#include "perch/device/atomic.hpp"
#include "perch/device/launch_context.hpp"
#include "perch/device/team.hpp"

namespace perch::detail {

// A fence that reaches the other end of a link, or whoever waits for an answer.
PERCH_DEVICE inline void fence_with(bool is_far, std::memory_order order) {
  is_far ? fence<MemoryScope::System>(order) : fence(order);
}

// It is passed by value, as are all who hold one. An object that points into itself is not kept in registers.
class Office {
 public:
  Office() = default;
  PERCH_DEVICE Office(const wire::Term& term, std::byte* chip, std::size_t state_bytes, std::uint32_t zero)
      : term_(&term), chip_(chip), counter_(chip + wire::after_state(state_bytes)), zero_(zero) {}

  // The same word, for an atomic of one thread's. Where nvcc sees that all lanes have one address, it first
  // combines their operations, which takes longer than the atomic.
  template <class T>
  [[nodiscard]] PERCH_DEVICE T& scattered(T& word) const {
    return (&word)[zero_];
  }

  [[nodiscard]] PERCH_DEVICE const wire::Term& term() const { return *term_; }
  [[nodiscard]] PERCH_DEVICE const wire::Post& post() const { return term_->post; }
  [[nodiscard]] PERCH_DEVICE wire::Counter& counter() const { return *as<wire::Counter>(counter_); }
  [[nodiscard]] PERCH_DEVICE wire::Letter& letter(std::uint32_t seat, wire::SeatShape shape) const {
    const std::uint32_t quads = seat * (shape.stride / 16);
    return *reinterpret_cast<wire::Letter*>(as<Quad>(counter_ + sizeof(wire::Counter)) + quads);
  }
  [[nodiscard]] PERCH_DEVICE const wire::TableHead& head() const {
    return *part<wire::TableHead>(post().table);
  }
  [[nodiscard]] PERCH_DEVICE wire::Peer* peers() const {
    return part<wire::Peer>(post().table + post().layout.peers);
  }
  [[nodiscard]] PERCH_DEVICE const wire::Leg* legs() const {
    return part<wire::Leg>(post().table + post().layout.legs);
  }
  [[nodiscard]] PERCH_DEVICE wire::End* outlets() const {
    return part<wire::End>(post().table + post().layout.outlets);
  }
  [[nodiscard]] PERCH_DEVICE wire::End* inlets() const {
    return part<wire::End>(post().table + post().layout.inlets);
  }
  [[nodiscard]] PERCH_DEVICE wire::Bulletin& bulletin() const {
    return *as<wire::Bulletin>(post().bulletins + block() * (sizeof(wire::Bulletin) + post().layout.bytes));
  }
  [[nodiscard]] PERCH_DEVICE Name own_name(std::uint32_t type) const {
    return {post().generation, static_cast<std::uint16_t>(block()), static_cast<std::uint8_t>(post().slot),
            static_cast<std::uint8_t>(type)};
  }

  // ---- The whole block, at the ends of a term ----

  // The rings of a cluster's links live on chip, if they fit. A barrier for the cluster lies between these
  // two and any other use.
  PERCH_DEVICE void load_rings(Team team) const {
    team.copy_units(as<Quad>(saved_rings()), as<Quad>(chip_ + post().rings), post().ring_bytes_on_chip / 16);
  }
  PERCH_DEVICE void save_rings(Team team) const {
    team.copy_units(as<Quad>(chip_ + post().rings), as<Quad>(saved_rings()), post().ring_bytes_on_chip / 16);
  }

  // Returns false if the host is changing the table. It will then end this term anyway.
  [[nodiscard]] PERCH_DEVICE bool load_table(const LaunchContext& thread) const {
    const Team team{thread.thread_rank(), thread.block_size()};
    const SystemRef<std::uint64_t> version(bulletin().version);
    const std::uint64_t before = team.rank == 0 ? version.load(std::memory_order::acquire) : 0;
    if (team.rank == 0) {
      counter() = {};
      counter().recent = ~std::uint64_t{0};
    }
    // The head is one word, so thread 0 reads it too, and the barrier puts every other read after the
    // version's.
    fetch(team, 0, sizeof(wire::TableHead));
    thread.sync_block();
    fetch(team, post().layout.peers, head().peers * sizeof(wire::Peer));
    fetch(team, post().layout.legs, head().legs * sizeof(wire::Leg));
    fetch(team, post().layout.outlets, head().outlets * sizeof(wire::End));
    fetch(team, post().layout.inlets, head().inlets * sizeof(wire::End));
    fence<MemoryScope::System>(std::memory_order::acquire);
    thread.sync_block();
    if (thread.block_any(team.rank == 0 && (before % 2 != 0 || version.load() != before))) return false;

    PERCH_DETAIL_ROLLED
    for (unsigned at = team.rank; at < head().outlets; at += team.size)
      open(outlets()[at], thread.cluster_size());
    PERCH_DETAIL_ROLLED
    for (unsigned at = team.rank; at < head().inlets; at += team.size)
      open(inlets()[at], thread.cluster_size());
    thread.sync_block();
    return true;
  }

 private:
  [[nodiscard]] PERCH_DEVICE static std::uint64_t block() { return backend::block_idx().x; }
  template <class T>
  [[nodiscard]] PERCH_DEVICE T* part(std::uint32_t offset) const {
    return as<T>(chip_ + offset);
  }
  [[nodiscard]] PERCH_DEVICE std::byte* saved_rings() const {
    return post().own_rings + block() * post().own_ring_bytes;
  }

  PERCH_DEVICE void fetch(Team team, std::uint32_t offset, std::size_t bytes) const {
    auto* const from = as<std::uint64_t>(reinterpret_cast<std::byte*>(&bulletin() + 1) + offset);
    for (std::size_t at = team.rank; at * sizeof(std::uint64_t) < bytes; at += team.size)
      part<std::uint64_t>(post().table + offset)[at] = SystemRef<std::uint64_t>(from[at]).load();
  }

  PERCH_DEVICE void open(wire::End& end, unsigned cluster_size) const {
    end.position = SystemRef<std::uint32_t>(*end.copy).load();
    if (end.shape.site != wire::Site::Chip) return;
    const auto kept_at = static_cast<std::size_t>(end.ring - post().own_rings);
    const auto receiver = static_cast<unsigned>(kept_at / post().own_ring_bytes);
    end.ring = backend::map_shared(chip_ + post().rings + (kept_at - receiver * post().own_ring_bytes),
                                   receiver % cluster_size);
  }

  const wire::Term* term_ = nullptr;
  std::byte* chip_ = nullptr;
  std::byte* counter_ = nullptr;
  std::uint32_t zero_ = 0;
};

}  // namespace perch::detail
