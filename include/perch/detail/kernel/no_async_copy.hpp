// Stands in for backend::AsyncCopy on a GPU that has none. Nothing calls its functions there.
#pragma once

#include <cstdint>

namespace perch::detail::backend {

constexpr bool has_async_copy() { return false; }

struct AsyncCopy {
  std::uint64_t* barrier;
  std::uint64_t* from;
  std::uint64_t* to;
  std::uint32_t bytes;

  static constexpr void initialise() {}
  static constexpr void start() {}
  [[nodiscard]] static constexpr bool is_done(std::uint32_t /*earlier_copies*/) { return true; }
};

}  // namespace perch::detail::backend
