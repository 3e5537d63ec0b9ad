// Models the asynchronous copy to shared memory, which only the `nvidia` profile has. docs/porting.md says
// what it must do.
#pragma once

#include "perch/backend/primitives.hpp"

namespace perch::detail::backend {

bool has_async_copy();

// A real copy reads at any time between its start and its end. Here every other copy reads at each of those.
struct AsyncCopy {
  std::uint64_t*
      barrier;  // This is twice the copies that have been started, less one if the last has yet to read.
  std::uint64_t* from;
  std::uint64_t* to;
  std::uint32_t bytes;

  void initialise() const { *barrier = 0; }
  void start() const {
    if (++*barrier % 4 == 1) read();
  }
  [[nodiscard]] bool is_done(std::uint32_t earlier_copies) const {
    if (thread_idx().x == 0 && *barrier % 2 == 1) read();
    sync_warp();
    return *barrier / 2 % 2 != earlier_copies % 2;
  }

 private:
  void read() const {
    for (std::size_t at = 0; at < bytes / sizeof *from; ++at)
      to[at] = atomic_load<MemoryScope::System>(from + at, std::memory_order::relaxed);
    ++*barrier;
  }
};

}  // namespace perch::detail::backend
