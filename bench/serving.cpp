// The row long_call measures how late the default wait policy returns from a handler of 1 ms, and
// completion_rate how many calls one thread completes through a completion queue. The row idle_queue reports
// the processor time that a queue takes while it waits, and first_item the time to a stream's first item.
#include <cstdint>
#include <perch/perch.hpp>
#include <thread>

#include "calls.hpp"

namespace {

using namespace std::chrono_literals;
using bench::Samples;

constexpr perch::LaunchOptions inactive = perch::LaunchOptions{}.without_auto_activate();

struct Delay {
  using Accepts = perch::Messages<std::uint32_t>;
  PERCH_TRAITS(perch::Scope::Serial);
  std::uint64_t ticks;

  PERCH_DEVICE std::uint32_t operator()(perch::Context<Delay>& ctx, std::uint32_t value) const {
    for (const std::uint64_t end = ctx.ticks() + ticks; ctx.ticks() < end;) {
    }
    return value + 1;
  }
};

struct Increment {
  using Accepts = perch::Messages<std::uint32_t>;
  PERCH_TRAITS(perch::Scope::Thread);

  PERCH_DEVICE std::uint32_t operator()(perch::Context<Increment>& /*ctx*/, std::uint32_t value) const {
    return value + 1;
  }
};

struct StreamIncrement {
  using Call = perch::ServerCall<std::uint32_t, perch::ReplyStream<std::uint32_t>>;
  using Accepts = perch::Messages<Call>;
  PERCH_TRAITS(perch::Scope::Thread);

  PERCH_DEVICE void operator()(perch::Context<StreamIncrement>& /*ctx*/, const Call& call) const {
    if (call.responder.emit(call.message + 1) == perch::Status::Ok) call.responder.complete();
  }
};

bench::Figures long_call() {
  const perch::Device device;
  const Delay delay{device.info().ticks_per_second / 1000};
  const auto adaptive = device.spawn("adaptive", delay, inactive);
  const auto spinning = device.spawn("spinning", delay, inactive.with_wait_policy(perch::WaitPolicy::Spin));
  const auto time = [](const perch::Kernel<Delay>& kernel, Samples& samples) {
    const bench::ScopedActivation active(kernel);
    bench::time_calls<bench::Paced>(
        samples, 3 * bench::calls_to_warm_up, std::identity(),
        [&](std::uint32_t call) { return kernel.call(call); },
        [](std::uint32_t call, std::uint32_t reply) { return reply == call + 1; });
  };
  return bench::interleave(
             3s, [&](Samples& into) { time(adaptive, into); }, [&](Samples& into) { time(spinning, into); })
      .at(0.5);
}

bench::Figures completion_rate() {
  constexpr std::uint32_t in_flight = 256;
  constexpr std::uint32_t calls = 20'000;
  const auto kernel = perch::Device().spawn("increment", Increment{});
  const perch::CompletionQueue queue;
  const auto through_queue = [&] {
    std::uint32_t started = 0;
    for (; started < in_flight; ++started) queue.add(kernel.call_async(started), started);
    while (const std::optional<perch::Completion> done = queue.next()) {
      bench::require(done->value<std::uint32_t>() == done->tag() + 1, "a completion has a wrong value");
      if (started == calls) continue;
      queue.add(kernel.call_async(started), started);
      ++started;
    }
    bench::require(started == calls, "the queue lost a call");
  };
  const auto one_by_one = [&] {
    for (std::uint32_t call = 0; call < calls; ++call)
      bench::require(kernel.call(call) == call + 1, "a call gave a wrong answer");
  };
  return bench::interleave(
             3s, [&](Samples& into) { into.push_back(calls / bench::microseconds_of(through_queue)); },
             [&](Samples& into) { into.push_back(calls / bench::microseconds_of(one_by_one)); })
      .at(0.5);
}

// The pause varies by a lease, so that neither side locks phase with the relaunches.
bench::Figures first_item() {
  constexpr std::uint32_t calls = 20;
  constexpr perch::LaunchOptions spinning = inactive.with_wait_policy(perch::WaitPolicy::Spin);
  const auto streaming = perch::Device().spawn("streaming", StreamIncrement{}, spinning);
  const auto plain = perch::Device().spawn("plain", Increment{}, spinning);
  const auto after_pause = [](std::uint32_t call, const auto& exchange) {
    bench::spin_until(bench::Clock::now() + 10ms + 250us * call);
    return bench::microseconds_of([&] { bench::require(exchange() == call + 1, "a reply is wrong"); });
  };
  const auto perch = [&](Samples& samples) {
    const bench::ScopedActivation active(streaming);
    for (std::uint32_t call = 0; call < calls; ++call) {
      perch::ReplyStream<std::uint32_t> stream;
      samples.push_back(after_pause(call, [&] { return (stream = streaming.call_async(call)).receive(); }));
      bench::require(!stream.receive(), "a stream has too many items");
    }
  };
  const auto baseline = [&](Samples& samples) {
    const bench::ScopedActivation active(plain);
    for (std::uint32_t call = 0; call < calls; ++call)
      samples.push_back(after_pause(call, [&] { return plain.call(call); }));
  };
  return bench::interleave(5s, perch, baseline).at(0.5);
}

// The kernel is never active, so the queue's thread is the only one that has anything to poll.
bench::Figures idle_queue() {
  const auto kernel = perch::Device().spawn("increment", Increment{}, inactive);
  const auto percent_of_a_core = [] {
    std::this_thread::sleep_for(200ms);
    return bench::percent_of_a_core(2s);
  };
  const double without = percent_of_a_core();
  const perch::CompletionQueue queue;
  queue.add(kernel.call_async(1U), 0);
  static_cast<void>(queue.fd());
  const double with = percent_of_a_core();
  kernel.activate();
  const std::optional<perch::Completion> done = queue.next();
  bench::require(done && done->value<std::uint32_t>() == 2, "the idle call gave a wrong answer");
  return {{"perch", with - without}, {"baseline", 1}};
}

const bool registered = bench::add_row("long_call", "us", bench::at_most(1.02), long_call) &&
                        bench::add_row("completion_rate", "M calls/s", bench::at_least(8), completion_rate) &&
                        bench::add_row("first_item", "us", bench::at_most(1.5), first_item) &&
                        bench::add_row("idle_queue", "% of a core", bench::at_most(1), idle_queue);

}  // namespace
