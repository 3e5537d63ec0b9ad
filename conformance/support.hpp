// The helpers that the cases share: bounded waits, checks on errors, and the handlers that many cases use.
#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <future>
#include <initializer_list>
#include <iostream>
#include <numeric>
#include <perch/perch.hpp>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "case.hpp"

namespace conformance {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)
using perch::KernelMode;
using perch::KernelState;
using perch::LaunchConfig;
using perch::LaunchOptions;
using perch::Status;

// This is far longer than any operation should take. Its only purpose is to turn a hang into a failure.
inline constexpr auto long_timeout = 60s;
inline constexpr LaunchOptions small_options = LaunchOptions::single_block(32);

// Picks the size of a workload. A GPU gets the larger one, unless PERCH_BRIEF is set, as it is for a
// sanitizer.
inline std::uint32_t rounds(std::uint32_t on_reference, std::uint32_t on_gpu) {
  static const bool is_brief =
      perch::backend_name() == "kokkos" || std::getenv("PERCH_BRIEF") != nullptr;  // NOLINT(*-mt-unsafe)
  return is_brief ? on_reference : on_gpu;
}

// Returns whether launches are blocking, as with CUDA_LAUNCH_BLOCKING=1. The driver is then stuck for as long
// as a kernel is.
inline bool launches_block() { return perch::Device().limits().max_resident_kernels == 1; }

// Returns `forever`, or where that is refused a lease that is long enough for a case.
inline std::chrono::nanoseconds longest_lease() {
  return perch::Device().capabilities().unlimited_leases ? perch::forever : 1h;
}

// Polls `holds` until it is true. Returns false if that takes longer than `long_timeout`.
template <class Condition>
bool eventually(const Condition& holds) {
  const auto deadline = std::chrono::steady_clock::now() + long_timeout;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(200us);
  }
  return true;
}

// Returns the launches of a kernel with a long lease, once that count has stopped growing. On a busy host a
// kernel can start late, and is then time-sliced for a tenth of a second.
template <class Handler>
std::uint64_t settled_leases(const perch::Kernel<Handler>& kernel) {
  std::uint64_t leases = 0;
  EXPECT_TRUE(eventually([&] {
    leases = kernel.metrics().leases;
    std::this_thread::sleep_for(150ms);
    return launches_block() || kernel.metrics().leases == leases;
  }));
  return leases;
}

// Succeeds if `action` throws an Error that has this code, and whose message contains each of these words.
template <class Action>
testing::AssertionResult refuses(Status code, std::initializer_list<std::string_view> words,
                                 const Action& action) {
  try {
    static_cast<void>(action());
  } catch (const perch::Error& error) {
    const std::string_view message = error.what();
    const auto is_mentioned = [&](std::string_view word) {
      return message.find(word) != std::string_view::npos;
    };
    if (error.code() == code && std::ranges::all_of(words, is_mentioned)) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "it threw " << error.code() << ": " << message;
  }
  return testing::AssertionFailure() << "it threw nothing";
}

// Runs part of a case in a fresh process, and fails the case if any check fails there.
inline void in_own_process(const std::function<void()>& body) {
  const auto run_and_exit = [&] {
    // ROCm aborts the process on a device fault if core dumps are enabled.
    const rlimit no_core_dump{};
    setrlimit(RLIMIT_CORE, &no_core_dump);
    body();
    const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
    for (int part = 0; part < result.total_part_count(); ++part) std::cerr << result.GetTestPartResult(part);
    std::exit(result.Failed() ? 1 : 0);  // NOLINT(concurrency-mt-unsafe)
  };
  EXPECT_EXIT(run_and_exit(), testing::ExitedWithCode(0), "");
}

// Runs `body(index)` on that many threads, and waits for them all.
template <class Body>
void in_parallel(unsigned threads, const Body& body) {
  std::vector<std::future<void>> running;
  for (unsigned index = 0; index < threads; ++index)
    running.push_back(std::async(std::launch::async, body, index));
  for (auto& thread : running) thread.get();
}

template <class T>
std::vector<T> iota_vector(std::size_t count, T first = 0) {
  std::vector<T> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

template <class T>
std::vector<T> download(const perch::DeviceBuffer<T>& buffer, perch::Stream& stream) {
  std::vector<T> copy(buffer.size());
  stream.copy(buffer, copy);
  stream.synchronize();
  return copy;
}

// Appending digits is associative but not commutative, so the result of a scan or reduction shows the order
// of its operands.
struct Digits {
  std::uint32_t value, scale;

  friend bool operator==(const Digits&, const Digits&) = default;
};

struct Append {
  constexpr Digits operator()(Digits left, Digits right) const {
    return {left.value * right.scale + right.value, left.scale * right.scale};
  }
};

// ---- Handlers ----

// The reply of a Sequencer. A message that is lost, repeated or reordered changes the sequence number of
// every later one.
struct Response {
  std::uint32_t value, seq, block;

  friend bool operator==(const Response&, const Response&) = default;
  friend std::ostream& operator<<(std::ostream& out, const Response& response) {
    return out << "value " << response.value << " with sequence number " << response.seq << " in block "
               << response.block;
  }
};

// The shared handlers fail a message whose value is `fail_with + code`, with that code.
inline constexpr std::uint32_t fail_with = 1U << 31U;

struct Sequencer {
  using Accepts = perch::Messages<std::uint32_t>;
  std::uint32_t seq = 0;

  PERCH_DEVICE Response operator()(perch::Context<Sequencer>& ctx, std::uint32_t value) {
    if (value >= fail_with && ctx.rank() == ctx.size() - 1) ctx.fail(value - fail_with);
    return ctx.is_leader() ? Response{value, seq++, static_cast<std::uint32_t>(ctx.block_rank())}
                           : Response{};
  }
};

inline perch::Kernel<Sequencer> spawn_sequencer(const LaunchOptions& options = small_options,
                                                std::string_view name = "sequencer") {
  return perch::Device().spawn(name, Sequencer{}, options);
}

// Sends the values 0 to count - 1 from one thread, while this thread expects each reply exactly once and in
// order.
template <class AfterEach>
void expect_stream_in_order(const perch::Kernel<Sequencer>& kernel, std::uint32_t count,
                            const AfterEach& after_each) {
  std::future<void> sender = std::async(std::launch::async, [&] {
    for (std::uint32_t value = 0; value < count; ++value) {
      if (kernel.send_for(value, long_timeout) != Status::Ok) return;
    }
  });
  for (std::uint32_t value = 0; value < count; ++value) {
    const Response response = kernel.receive_for(long_timeout).value();
    if (response != Response{value, value, 0}) {
      kernel.terminate(perch::Stop::Now);
      FAIL() << "reply " << value << " is " << response;
    }
    after_each(value);
  }
  sender.get();
  EXPECT_EQ(kernel.try_receive().status(), Status::NoReply);
  EXPECT_EQ(kernel.metrics().handled, count);
}

inline void expect_stream_in_order(const perch::Kernel<Sequencer>& kernel, std::uint32_t count) {
  expect_stream_in_order(kernel, count, [](std::uint32_t) {});
}

// Provides a handler that blocks until the host opens the gate. The handler gives up after `long_timeout`, so
// that no kernel outlives a failed case for long.
class Gate {
 public:
  struct Handler {
    using Accepts = perch::Messages<std::uint32_t>;
    std::uint32_t* entered;
    std::uint32_t* opened;
    std::uint64_t timeout_ticks;

    PERCH_DEVICE std::uint32_t operator()(perch::Context<Handler>& ctx, std::uint32_t value) const {
      if (ctx.is_leader()) wait(ctx);
      return value;
    }

    // This overload lets the handler be launched as an ordinary kernel.
    PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const { wait(ctx); }

    PERCH_DEVICE void wait(const auto& ctx) const {
      using Word = perch::AtomicRef<std::uint32_t, perch::MemoryScope::System>;
      Word(*entered).store(1);
      for (const std::uint64_t start = ctx.ticks();
           Word(*opened).load() == 0 && ctx.ticks() - start < timeout_ticks;) {
        ctx.sleep(std::chrono::microseconds(10));
      }
    }
  };

  [[nodiscard]] Handler handler() {
    return {words_.data(), &words_[1],
            perch::Device().info().ticks_per_second * std::uint64_t{long_timeout.count()}};
  }
  [[nodiscard]] bool wait_until_entered() {
    return eventually([&] { return std::atomic_ref(words_[0]).load() != 0; });
  }
  void open() { std::atomic_ref(words_[1]).store(1); }

 private:
  perch::CoherentBuffer<std::uint32_t> words_{perch::Device(), 2};
};

}  // namespace conformance
