// Measures the offset between the host's clock and a device's by Cristian's algorithm, and converts with it.
#include "perch/clock.hpp"

#include <cmath>

#include "core/device/runtime.hpp"
#include "core/support/waiter.hpp"
#include "perch/buffer.hpp"

namespace perch {
namespace detail {
namespace {

// A long double holds every 64-bit integer exactly.
using Real = long double;

constexpr Real nanoseconds_per_second = 1e9L;

Real nanoseconds_of(Clock::time_point time) {
  return static_cast<Real>(std::chrono::nanoseconds(time.time_since_epoch()).count());
}

template <class Integer>
Integer saturate(Real value) {
  using Range = std::numeric_limits<Integer>;
  return static_cast<Integer>(std::clamp<Real>(std::round(value), Range::min(), Range::max()));
}

// Returns false if the kernel has ended without that answer. Asking the driver is slow, so it comes late.
bool await_answer(ClockExchange& exchange, std::uint64_t question, Stream& stream, bool may_spin) {
  const auto is_answered = [&] {
    return std::atomic_ref(exchange.answered).load(std::memory_order::acquire) == question;
  };
  while (!wait_until(Waiter(Wait::up_to(std::chrono::microseconds(100)), may_spin), is_answered)) {
    if (stream.done()) return is_answered();
  }
  return true;
}

// Keeps the best reading of one launch in `best`, and returns how many questions were answered. The first is
// asked before the launch, so it is answered even if launches block.
std::uint64_t ask(const Runtime& runtime, Stream& stream, ClockExchange& exchange, LaunchClockProbe launch,
                  ClockSample& best) {
  exchange = {};
  std::uint64_t answers = 0;
  for (; answers < ClockExchange::questions; ++answers) {
    const Clock::time_point asked_at = Clock::now();
    std::atomic_ref(exchange.asked).store(answers + 1, std::memory_order::release);
    if (answers == 0) launch(stream, exchange, runtime.to_ticks(std::chrono::milliseconds(2)));
    if (!await_answer(exchange, answers + 1, stream, runtime.tuning().host_spins)) break;
    const Clock::duration error = (Clock::now() - asked_at) / 2 + Clock::duration(1);
    if (error < best.error)
      best = {asked_at + error, std::atomic_ref(exchange.ticks).load(), best.ticks_per_second, error};
  }
  stream.synchronize();
  return answers;
}

}  // namespace

// The kernel gives up on a host thread that has lost its core, so a launch with few answers is repeated.
ClockSample sample_clock(const Device& device, LaunchClockProbe launch) {
  constexpr int max_launches = 4;
  constexpr std::uint64_t enough_answers = 8;
  CoherentBuffer<ClockExchange> exchange(device, 1);
  Stream stream(device);
  ClockSample best{{}, 0, device.info().ticks_per_second, forever};
  for (int launches = 0; launches < max_launches; ++launches) {
    if (ask(Access::runtime(device), stream, exchange[0], launch, best) >= enough_answers) break;
  }
  return best;
}

Clock::time_point ClockSample::to_time(std::uint64_t other_ticks) const {
  const Real seconds =
      (static_cast<Real>(other_ticks) - static_cast<Real>(ticks)) / static_cast<Real>(ticks_per_second);
  return Clock::time_point(std::chrono::nanoseconds(
      saturate<std::int64_t>(nanoseconds_of(time) + seconds * nanoseconds_per_second)));
}

}  // namespace detail

std::uint64_t DeviceClock::to_ticks(std::chrono::steady_clock::time_point time) const {
  using detail::Real;
  const Real seconds =
      (detail::nanoseconds_of(time) - detail::nanoseconds_of(sample_.time)) / detail::nanoseconds_per_second;
  return detail::saturate<std::uint64_t>(static_cast<Real>(sample_.ticks) +
                                         seconds * static_cast<Real>(sample_.ticks_per_second));
}

std::chrono::steady_clock::time_point DeviceClock::to_time(std::uint64_t ticks) const {
  return sample_.to_time(ticks);
}

std::chrono::nanoseconds DeviceClock::max_error(std::chrono::steady_clock::time_point time) const {
  constexpr detail::Real max_drift = 500e-6L;
  const detail::Real apart = std::abs(detail::nanoseconds_of(time) - detail::nanoseconds_of(sample_.time));
  return sample_.error + std::chrono::nanoseconds(detail::saturate<std::int64_t>(apart * max_drift));
}

}  // namespace perch
