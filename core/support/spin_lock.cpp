// The contended paths of SpinLock, which sleep and wake through a futex.
#include "core/support/spin_lock.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>
#include <ctime>

#include "core/support/stall_timer.hpp"

namespace perch::detail {

static_assert(std::endian::native == std::endian::little, "the futex is the low half of the holder's id");

void SpinLock::contend() {
  refuse_reentry();
  // A holder that is running copies the longest message in less time than this, and a sleep costs more.
  constexpr std::chrono::microseconds spin_for{20};
  constexpr int spins_per_clock_read = 256;
  constexpr timespec longest_sleep{0, 1'000'000};
  for (;;) {
    for (const Clock::time_point end = Clock::now() + spin_for; Clock::now() < end;) {
      for (int spin = 0; spin < spins_per_clock_read; ++spin) {
        if (!is_held() && try_lock()) return;
      }
    }
    if (try_lock()) return;
    ++sleepers_;
    if (const std::thread::id holder = holder_.load(); holder != std::thread::id()) {
      syscall(SYS_futex, &holder_, FUTEX_WAIT_PRIVATE,
              static_cast<std::uint32_t>(std::bit_cast<std::uintptr_t>(holder)), &longest_sleep);
    }
    --sleepers_;
  }
}

void SpinLock::wake_sleeper() { syscall(SYS_futex, &holder_, FUTEX_WAKE_PRIVATE, 1); }

}  // namespace perch::detail
