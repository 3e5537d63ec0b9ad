// The row chain_130 times a call that is forwarded through two more kernels than the device holds, against
// the same call through only as many as it holds. Its other counters show where the difference goes.
#include <cstdint>
#include <perch/perch.hpp>
#include <string>
#include <thread>
#include <vector>

#include "calls.hpp"

namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t excess_kernels = 2;
// A hop that takes longer than this has waited for a launch.
constexpr double slow_hop_seconds = 10e-6;

struct Request {
  std::uint32_t hops_left, value;
  // Unless this is zero, each kernel times the hop to it, and counts those that take more ticks than this.
  std::uint32_t slow_hop_ticks = 0;
  std::uint32_t slow_hops = 0;
  std::uint64_t slow_ticks = 0, sent_at = 0;
};

PERCH_HOST_DEVICE constexpr std::uint32_t mix(std::uint32_t value, std::uint32_t position) {
  return value * 31 + position;
}

struct Forwarder {
  using Accepts = perch::Messages<Request>;
  PERCH_TRAITS(perch::Scope::Serial, perch::MaxSends{1}, perch::MaxBlockSize{256});
  perch::Address<Request, Request> next;
  std::uint32_t position;

  PERCH_DEVICE Request operator()(perch::Context<Forwarder>& ctx, Request request) const {
    request.value = mix(request.value, position);
    if (request.slow_hop_ticks != 0) {
      const std::uint64_t now = ctx.ticks();
      if (position > 0 && now - request.sent_at > request.slow_hop_ticks) {
        ++request.slow_hops;
        request.slow_ticks += now - request.sent_at;
      }
      request.sent_at = now;
    }
    if (request.hops_left-- == 0) return request;
    return ctx.forward(next, request);
  }
};

// The calls through one length of the chain. Samples are in microseconds.
struct Side {
  std::uint32_t length;
  double calls = 0, launches = 0;
  bench::Samples slow_hops{}, slow_time{};
};

// Both sides use the same kernels, because a device has too few addresses for two chains.
class Chain {
 public:
  Chain(std::uint32_t length, std::chrono::nanoseconds lease) {
    auto options = perch::LaunchOptions::single_block(32).with_queue_capacity(8).with_lease(lease);
    options.auto_activate = false;
    const perch::Router router(device_);
    perch::Address<Request, Request> next;
    for (std::uint32_t position = length; position-- > 0;) {
      kernels_.insert(kernels_.begin(), device_.spawn("forwarder " + std::to_string(position),
                                                      Forwarder{next, position}, options));
      if (kernels_.size() > 1) router.route(kernels_[0], kernels_[1]);
      next = router.address<Request, Request>(kernels_[0]);
    }
  }

  // Rounds are bounded by time, so that the row ends soon however slow a call is.
  void run_round(Side& side, bench::Samples& samples) {
    activate_only(side.length);
    repeat_for(10ms, [&] { call(side.length); });
    const double before = launches();
    repeat_for(100ms, [&] {
      samples.push_back(bench::microseconds_of([&] { call(side.length); }));
      ++side.calls;
    });
    side.launches += launches() - before;
    // Reading the device's clock lengthens each hop, so these calls are not timed.
    const auto ticks_per_second = static_cast<double>(device_.info().ticks_per_second);
    repeat_for(20ms, [&] {
      const Request reply =
          call(side.length, static_cast<std::uint32_t>(slow_hop_seconds * ticks_per_second));
      side.slow_hops.push_back(reply.slow_hops);
      side.slow_time.push_back(1e6 * static_cast<double>(reply.slow_ticks) / ticks_per_second);
    });
  }

  // Times a call through the whole chain, after a pause in which every kernel leaves.
  double time_cold_call() {
    const auto length = static_cast<std::uint32_t>(kernels_.size());
    activate_only(length);
    bench::Samples samples;
    for (int sample = 0; sample < 3; ++sample) {
      std::this_thread::sleep_for(150ms);
      samples.push_back(bench::microseconds_of([&] { call(length); }));
    }
    return bench::quantile(samples, 0.5);
  }

 private:
  template <class Run>
  void repeat_for(bench::Clock::duration length, const Run& run) const {
    for (const auto end = bench::Clock::now() + length; bench::Paced::start(calls_) < end;) run();
  }

  void activate_only(std::uint32_t length) const {
    for (std::size_t position = 0; position < kernels_.size(); ++position)
      position < length ? kernels_[position].activate() : kernels_[position].deactivate();
  }

  Request call(std::uint32_t length, std::uint32_t slow_hop_ticks = 0) {
    std::uint32_t expected = ++calls_;
    const Request reply = kernels_[0].call(Request{length - 1, expected, slow_hop_ticks});
    for (std::uint32_t position = 0; position < length; ++position) expected = mix(expected, position);
    bench::require(reply.value == expected, "the chain gave a wrong answer");
    return reply;
  }

  [[nodiscard]] double launches() const {
    std::uint64_t sum = 0;
    for (const auto& kernel : kernels_) sum += kernel.metrics().leases;
    return static_cast<double>(sum);
  }

  perch::Device device_;
  std::vector<perch::Kernel<Forwarder>> kernels_;
  std::uint32_t calls_ = 0;
};

// Adds the counters of one comparison, each with a name that starts with `prefix`.
void compare(const std::string& prefix, std::chrono::nanoseconds lease, std::chrono::seconds length,
             bench::Figures& figures) {
  const auto capacity = static_cast<std::uint32_t>(perch::Device().limits().max_resident_kernels);
  Side crowded{capacity + excess_kernels};
  Side fitting{capacity};
  Chain chain(crowded.length, lease);
  const bench::Comparison samples = bench::interleave(
      length, [&](bench::Samples& round) { chain.run_round(crowded, round); },
      [&](bench::Samples& round) { chain.run_round(fitting, round); });
  const auto add = [&](const std::string& name, const Side& side, const bench::Samples& times) {
    figures[name + "_p10"] = bench::quantile(times, 0.1);
    figures[name + "_p99"] = bench::quantile(times, 0.99);
    figures[name + "_launches"] = side.launches / side.calls;
    figures[name + "_slow_hops"] = bench::quantile(side.slow_hops, 0.5);
    figures[name + "_slow_us"] = bench::quantile(side.slow_time, 0.5);
    return figures[name] = bench::quantile(times, 0.5);
  };
  figures[prefix + "ratio"] =
      add(prefix + "perch", crowded, samples.perch) / add(prefix + "baseline", fitting, samples.baseline);
  figures[prefix + "cold"] = chain.time_cold_call();
}

// With a long lease every launch is due to taking turns, and no lease adapts.
bench::Figures chain_130() {
  bench::Figures figures;
  compare("", perch::LaunchOptions{}.lease, 2s, figures);
  compare("long_lease_", 10s, 1s, figures);
  return figures;
}

const bool has_row = bench::add_row("chain_130", "us", std::nullopt, chain_130);

}  // namespace
