// What the cases share: ways to wait and to expect a refusal, and the handlers that many of them use.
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

// Far longer than anything takes. It only turns a hang into a failure.
inline constexpr auto ample = 60s;
inline constexpr LaunchOptions small = LaunchOptions::single_block(32);

// How many rounds a stress case takes: a GPU gets through far more, unless it runs under a sanitizer.
inline std::uint32_t rounds(std::uint32_t on_reference, std::uint32_t on_gpu) {
  static const bool are_few =
      perch::backend_name() == "kokkos" || std::getenv("PERCH_BRIEF") != nullptr;  // NOLINT(*-mt-unsafe)
  return are_few ? on_reference : on_gpu;
}

// Then the driver is stuck for as long as a kernel is.
inline bool launches_block() { return perch::Device().limits().max_resident_kernels == 1; }

template <class Condition>
bool eventually(const Condition& holds) {
  const auto deadline = std::chrono::steady_clock::now() + ample;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(200us);
  }
  return true;
}

// Whether `action` throws an Error with this code, whose message has each of these words.
template <class Action>
testing::AssertionResult refuses(Status code, std::initializer_list<std::string_view> words,
                                 const Action& action) {
  try {
    static_cast<void>(action());
  } catch (const perch::Error& error) {
    const std::string_view message = error.what();
    const auto is_said = [&](std::string_view word) { return message.find(word) != std::string_view::npos; };
    if (error.code() == code && std::ranges::all_of(words, is_said)) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "it threw " << error.code() << ": " << message;
  }
  return testing::AssertionFailure() << "it threw nothing";
}

// Runs part of a case in a fresh process, and fails the case if anything fails there.
inline void in_own_process(const std::function<void()>& body) {
  const auto run_and_exit = [&] {
    // ROCm aborts at a fault if it could leave a core dump.
    const rlimit none{};
    setrlimit(RLIMIT_CORE, &none);
    body();
    const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
    for (int part = 0; part < result.total_part_count(); ++part) std::cerr << result.GetTestPartResult(part);
    std::exit(result.Failed() ? 1 : 0);  // NOLINT(concurrency-mt-unsafe)
  };
  EXPECT_EXIT(run_and_exit(), testing::ExitedWithCode(0), "");
}

// Runs `body(index)` on that many threads, and waits for them.
template <class Body>
void in_parallel(unsigned threads, const Body& body) {
  std::vector<std::future<void>> running;
  for (unsigned index = 0; index < threads; ++index)
    running.push_back(std::async(std::launch::async, body, index));
  for (auto& thread : running) thread.get();
}

template <class T>
std::vector<T> counting(std::size_t count, T first = 0) {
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

// Appending digits is associative but not commutative, so the result shows the order.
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

// A message that was lost, repeated or moved changes the turn of every later one.
struct Stamp {
  std::uint32_t value, turn, block;

  friend bool operator==(const Stamp&, const Stamp&) = default;
  friend std::ostream& operator<<(std::ostream& out, const Stamp& stamp) {
    return out << "value " << stamp.value << " in turn " << stamp.turn << " of block " << stamp.block;
  }
};

// The order of a handler that fails a message. The rest of the value is the code.
inline constexpr std::uint32_t fail_with = 1U << 31U;

struct Stamper {
  using Accepts = perch::Messages<std::uint32_t>;
  std::uint32_t turn = 0;

  PERCH_DEVICE Stamp operator()(perch::Context<Stamper>& ctx, std::uint32_t value) {
    if (value >= fail_with && ctx.rank() == ctx.size() - 1) ctx.fail(value - fail_with);
    return ctx.is_leader() ? Stamp{value, turn++, static_cast<std::uint32_t>(ctx.block_rank())} : Stamp{};
  }
};

inline perch::Kernel<Stamper> spawn_stamper(const LaunchOptions& options = small,
                                            std::string_view name = "stamper") {
  return perch::Device().spawn(name, Stamper{}, options);
}

// Sends 0 to count - 1 from one thread while another expects them back, each once and in order.
template <class Between>
void expect_stream_in_order(const perch::Kernel<Stamper>& kernel, std::uint32_t count,
                            const Between& between) {
  std::future<void> sender = std::async(std::launch::async, [&] {
    for (std::uint32_t value = 0; value < count; ++value) {
      if (kernel.send_for(value, ample) != Status::Ok) return;
    }
  });
  for (std::uint32_t value = 0; value < count; ++value) {
    const Stamp stamp = kernel.receive_for(ample).value();
    if (stamp != Stamp{value, value, 0}) {
      kernel.terminate(perch::Stop::Now);
      FAIL() << "reply " << value << " is " << stamp;
    }
    between(value);
  }
  sender.get();
  EXPECT_EQ(kernel.try_receive().status(), Status::NoReply);
  EXPECT_EQ(kernel.metrics().handled, count);
}

inline void expect_stream_in_order(const perch::Kernel<Stamper>& kernel, std::uint32_t count) {
  expect_stream_in_order(kernel, count, [](std::uint32_t) {});
}

// A handler that the host can hold up. It gives up after `ample`, so no kernel outlives a failed case for
// long.
class Gate {
 public:
  struct Handler {
    using Accepts = perch::Messages<std::uint32_t>;
    std::uint32_t* reached;
    std::uint32_t* opened;
    std::uint64_t longest;

    PERCH_DEVICE std::uint32_t operator()(perch::Context<Handler>& ctx, std::uint32_t value) const {
      if (ctx.is_leader()) (*this)(ctx);
      return value;
    }

    // As an ordinary kernel.
    PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const {
      using Word = perch::AtomicRef<std::uint32_t, perch::MemoryScope::System>;
      Word(*reached).store(1);
      for (const std::uint64_t start = ctx.ticks();
           Word(*opened).load() == 0 && ctx.ticks() - start < longest;) {
        ctx.sleep(std::chrono::microseconds(10));
      }
    }
  };

  [[nodiscard]] Handler handler() {
    return {words_.data(), &words_[1],
            perch::Device().info().ticks_per_second * std::uint64_t{ample.count()}};
  }
  [[nodiscard]] bool await_arrival() {
    return eventually([&] { return std::atomic_ref(words_[0]).load() != 0; });
  }
  void open() { std::atomic_ref(words_[1]).store(1); }

 private:
  perch::CoherentBuffer<std::uint32_t> words_{perch::Device(), 2};
};

}  // namespace conformance
