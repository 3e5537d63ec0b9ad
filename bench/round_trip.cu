// The rows round_trip, round_trip_bare and round_trip_p99 measure the time from the start of a call until the
// host has the reply. The rows call_256, call_1k and call_4k do the same for spans, and
// round_trip_traced compares a traced kernel with an untraced one.
#include <array>
#include <cstdint>
#include <deque>
#include <perch/perch.hpp>
#include <string>
#include <vector>

#include "calls.hpp"
#include "graph_request.cuh"

namespace {

using namespace std::chrono_literals;
using bench::calls_per_round;
using bench::Paced;
using bench::Samples;
using bench::Scheduled;

struct Payload {
  std::array<std::uint32_t, 16> words;

  static constexpr Payload from(std::uint32_t first) {
    Payload payload{};
    for (std::uint32_t& word : payload.words) word = first++;
    return payload;
  }
  friend bool operator==(const Payload&, const Payload&) = default;
};

template <perch::Ordering Order>
struct Increment {
  using Accepts = perch::Messages<Payload>;
  static constexpr perch::Ordering ordering = Order;

  PERCH_DEVICE Payload operator()(perch::Context<Increment>& /*ctx*/, Payload payload) const {
    ++payload.words[0];
    return payload;
  }
};

struct TracedIncrement {
  using Accepts = perch::Messages<Payload>;
  PERCH_TRAITS(perch::Tracing::On);

  PERCH_DEVICE Payload operator()(perch::Context<TracedIncrement>& /*ctx*/, Payload payload) const {
    ++payload.words[0];
    return payload;
  }
};

struct IncrementSpan {
  using Words = std::span<const std::uint32_t>;
  using Accepts = perch::Messages<Words>;

  PERCH_DEVICE Words operator()(perch::Context<IncrementSpan>& ctx, Words words) const {
    const std::span<std::uint32_t> reply = ctx.reply_buffer<std::uint32_t>().first(words.size());
    for (std::size_t at = ctx.rank(); at < words.size(); at += ctx.size()) reply[at] = words[at] + 1;
    return reply;
  }
};

__global__ void echo_words(raw::Counter* in, raw::Counter* out, std::uint32_t count) {
  const raw::Deadline deadline;
  for (std::uint32_t next = 1; next <= count; ++next) {
    while (in->on_device().load(cuda::memory_order_relaxed) != next) {
      if (deadline.passed()) return;
    }
    out->on_device().store(next, cuda::memory_order_relaxed);
  }
}

__global__ void echo_word(raw::Counter* in, raw::Counter* out) {
  out->on_device().store(in->on_device().load(cuda::memory_order_relaxed), cuda::memory_order_relaxed);
}

template <class Pace, class Kernel>
void time_perch(const Kernel& kernel, Samples& samples) {
  const bench::ScopedActivation active(kernel);
  bench::time_calls<Pace>(
      samples, calls_per_round, Payload::from, [&](const Payload& request) { return kernel.call(request); },
      [](std::uint32_t call, Payload reply) {
        --reply.words[0];
        return reply == Payload::from(call);
      });
}

struct Baseline {
  raw::Stream stream = raw::make_stream();
  // This is as large as a kernel's queues, so that both sides' locations are spread over the same pages.
  raw::Mapped<raw::Counter> words = raw::make_mapped<raw::Counter>(1000);
  raw::Counter& in = words[0];
  raw::Counter& out = words[1];

  template <class Pace, class Kick>
  void time(Samples& samples, Kick kick) {
    const auto exchange = [&](std::uint32_t call) {
      in.store(call);
      kick();
      out.wait_for(call);
      return call;
    };
    bench::time_calls<Pace>(samples, calls_per_round, std::identity(), exchange,
                            [&](std::uint32_t call, std::uint32_t) { return out.load() == call; });
    raw::check(cudaStreamSynchronize(stream.get()));
    in.store(0);
    out.store(0);
  }
};

// The location of a polled line in host memory changes a round trip by 10%, so each side rotates among many
// locations.
template <perch::Ordering Order>
bench::Figures round_trip() {
  constexpr std::size_t locations = 16;
  std::vector<perch::Kernel<Increment<Order>>> kernels;
  std::deque<Baseline> baselines;
  while (kernels.size() < locations) {
    kernels.push_back(perch::Device().spawn(std::to_string(kernels.size()), Increment<Order>{},
                                            perch::LaunchOptions{}.without_auto_activate()));
    baselines.emplace_back();
  }
  std::size_t round = 0;
  const bench::Comparison samples = bench::interleave(
      3s, [&](Samples& into) { time_perch<Paced>(kernels[++round % locations], into); },
      [&](Samples& into) {
        Baseline& baseline = baselines[round % locations];
        echo_words<<<1, 1, 0, baseline.stream.get()>>>(&baseline.in, &baseline.out, calls_per_round);
        baseline.time<Paced>(into, [] {});
      });
  return bench::with_percentiles(samples.at(0.5), samples);
}

bench::Figures round_trip_traced() {
  using Untraced = Increment<perch::Ordering::ReleaseAcquire>;
  constexpr std::size_t locations = 16;
  constexpr perch::LaunchOptions inactive = perch::LaunchOptions{}.without_auto_activate();
  std::vector<perch::Kernel<TracedIncrement>> traced;
  std::vector<perch::Kernel<Untraced>> untraced;
  for (std::size_t at = 0; at < locations; ++at) {
    traced.push_back(perch::Device().spawn("traced " + std::to_string(at), TracedIncrement{}, inactive));
    untraced.push_back(perch::Device().spawn("untraced " + std::to_string(at), Untraced{}, inactive));
  }
  std::size_t round = 0;
  const bench::Comparison samples = bench::interleave(
      3s, [&](Samples& into) { time_perch<Paced>(traced[++round % locations], into); },
      [&](Samples& into) { time_perch<Paced>(untraced[round % locations], into); });
  bench::require(traced[1].trace_metrics().waiting.count > 0, "a traced kernel has recorded nothing");
  return samples.at(0.5);
}

bench::Figures round_trip_p99() {
  const auto kernel = perch::Device().spawn("increment", Increment<perch::Ordering::ReleaseAcquire>{});
  Baseline relaunch;
  cudaStream_t stream = relaunch.stream.get();
  const raw::Graph graph =
      raw::capture(stream, [&] { echo_word<<<1, 1, 0, stream>>>(&relaunch.in, &relaunch.out); });

  // The result is the median of each round's p99, so one descheduling of the caller spoils only a round.
  bench::Comparison all;
  const auto p99_of = [](Samples& rounds, Samples& pooled, const auto& run) {
    Samples round;
    run(round);
    rounds.push_back(bench::quantile(round, 0.99));
    pooled.insert(pooled.end(), round.begin(), round.end());
  };
  const bench::Comparison rounds = bench::interleave(
      4s,
      [&](Samples& into) {
        p99_of(into, all.perch, [&](Samples& round) { time_perch<Scheduled>(kernel, round); });
      },
      [&](Samples& into) {
        p99_of(into, all.baseline, [&](Samples& round) {
          relaunch.time<Scheduled>(round, [&] { raw::check(cudaGraphLaunch(graph.get(), stream)); });
        });
      });
  return bench::with_percentiles(rounds.at(0.5), all);
}

// Both sides have a thread for each word, in a block of at least 256.
template <std::uint32_t Bytes>
bench::Figures call_with_span() {
  constexpr std::uint32_t words = Bytes / sizeof(std::uint32_t);
  const auto kernel = perch::Device().spawn("increment", IncrementSpan{},
                                            perch::LaunchOptions::single_block(std::max(words, 256U))
                                                .with_max_message_size(Bytes)
                                                .without_auto_activate());
  raw::GraphRequest graph(words, 1);
  const auto perch = [&](Samples& samples) {
    const bench::ScopedActivation active(kernel);
    bench::time_additions(samples, words, 1,
                          [&](IncrementSpan::Words request) { return kernel.call(request); });
  };
  const auto baseline = [&](Samples& samples) {
    bench::time_additions(samples, words, 1,
                          [&](IncrementSpan::Words request) { return graph.call(request); });
  };
  return bench::interleave(3s, perch, baseline).at(0.5);
}

const bool registered =
    bench::add_row("round_trip", "us", bench::at_most(1.55), round_trip<perch::Ordering::ReleaseAcquire>) &&
    bench::add_row("round_trip_bare", "us", bench::at_most(1.2), round_trip<perch::Ordering::MessageOnly>) &&
    bench::add_row("round_trip_p99", "us", bench::at_most(0.75), round_trip_p99) &&
    bench::add_row("round_trip_traced", "us", bench::at_most(1.1), round_trip_traced) &&
    bench::add_row("call_256", "us", bench::at_most(0.68), call_with_span<256>) &&
    bench::add_row("call_1k", "us", bench::at_most(0.72), call_with_span<1024>) &&
    bench::add_row("call_4k", "us", bench::at_most(0.85), call_with_span<4096>);

}  // namespace
