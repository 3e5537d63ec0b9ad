// A block's most recent destination, and the tx endpoint that leads there. It is one word in shared memory,
// so any thread can read or replace it.
#pragma once

#include "perch/detail/kernel/k2k/view.hpp"

namespace perch::detail {

class CachedRoute {
 public:
  CachedRoute() = default;

  [[nodiscard]] PERCH_DEVICE static CachedRoute load(const K2kView& k2k) {
    return CachedRoute(BlockRef<std::uint64_t>(k2k.shared().cached_route).load());
  }
  PERCH_DEVICE static void store(const K2kView& k2k, DestinationId to, std::uint32_t tx) {
    BlockRef<std::uint64_t>(k2k.shared().cached_route).store(key_of(to) | std::uint64_t{tx} << key_bits);
  }

  [[nodiscard]] constexpr bool leads_to(DestinationId to) const {
    return ((bits_ ^ key_of(to)) & key_mask) == 0;
  }
  // If nothing is cached, this is the self link.
  [[nodiscard]] constexpr std::uint32_t tx() const { return static_cast<std::uint32_t>(bits_ >> key_bits); }

 private:
  // The key is a destination's generation and block. The endpoint lies above it.
  static constexpr std::uint32_t key_bits = 48;
  static constexpr std::uint64_t key_mask = (std::uint64_t{1} << key_bits) - 1;
  static constexpr std::uint64_t key_of(DestinationId to) {
    return to.generation | std::uint64_t{to.block} << 32U;
  }

  constexpr explicit CachedRoute(std::uint64_t bits) : bits_(bits) {}

  std::uint64_t bits_ = wire::no_cached_route;
};

}  // namespace perch::detail
