// What Perch assumes of hardware, tried with ordinary launches while other blocks and a host thread keep the
// memory system busy. Every wait is bounded, so a broken assumption is a failure and not a hang.
#include "support.hpp"

namespace conformance {
namespace {

using perch::MemoryScope;

template <MemoryScope Reach, class T>
using Ref = perch::AtomicRef<T, Reach>;

struct Findings {
  std::uint32_t violations;  // Values that the assumption rules out.
  std::uint32_t vain_waits;
  std::uint32_t finished;  // Blocks under test.
};

// What a test's threads are given.
struct Rig {
  std::uint64_t* device_words;
  std::uint64_t* host_words;
  Findings* findings;
  std::uint32_t rounds;
  std::uint64_t patience;

  PERCH_DEVICE void check(bool holds) const {
    if (!holds) perch::AtomicRef(findings->violations).fetch_add(1);
  }
  // Once one wait has been in vain, the rest end at once.
  template <MemoryScope Reach>
  PERCH_DEVICE void await(const perch::LaunchContext& ctx, std::uint64_t& word, std::uint64_t value) const {
    const perch::AtomicRef vain(findings->vain_waits);
    const std::uint64_t start = ctx.ticks();
    for (std::uint32_t looks = 1; Ref<Reach, std::uint64_t>(word).load(std::memory_order::acquire) < value;
         ++looks) {
      if (looks % 64 == 0 && (vain.load() != 0 || ctx.ticks() - start > patience)) return vain.store(1);
    }
  }
};

constexpr std::uint32_t rig_words = 1U << 16U;
constexpr std::uint32_t payload =
    256;  // Words that a test passes. They follow two flags, on lines of their own.
constexpr std::uint32_t there = 0;
constexpr std::uint32_t back = 32;
constexpr std::uint32_t data = 64;
constexpr std::uint32_t noise = 4096;  // The rest, from here, is for the stress.

// The first blocks run the test, and the others scatter accesses over both memories until those have
// finished.
template <class Test>
struct Stressed {
  Rig rig;

  PERCH_DEVICE void operator()(perch::GridContext& ctx) const {
    const perch::AtomicRef finished(rig.findings->finished);
    if (ctx.block_rank() < Test::blocks) {
      Test::run(ctx, rig);
      ctx.sync_block();
      if (ctx.thread_rank() == 0) finished.fetch_add(1);
      return;
    }
    auto random = static_cast<std::uint32_t>(ctx.global_rank());
    for (const std::uint64_t start = ctx.ticks();
         !ctx.block_any(finished.load() == Test::blocks || ctx.ticks() - start > 2 * rig.patience);) {
      random = random * 1'664'525 + 1'013'904'223;
      const std::uint32_t at = noise + (random >> 8U) % (rig_words - noise);
      perch::AtomicRef(rig.device_words[at]).fetch_add(1);
      if (ctx.thread_rank() == 0) Ref<MemoryScope::System, std::uint64_t>(rig.host_words[at]).store(random);
      ctx.sleep(std::chrono::nanoseconds(random >> 24U));
    }
  }
};

class Litmus : public testing::Test {
 protected:
  const perch::Device device;
  perch::Stream stream{device};
  perch::DeviceBuffer<std::uint64_t> device_words{device, rig_words};
  perch::CoherentBuffer<std::uint64_t> host_words{device, rig_words};
  perch::DeviceBuffer<Findings> findings{device, 1};
  const Rig rig{device_words.data(), host_words.data(), findings.data(), rounds(100, 10'000),
                device.info().ticks_per_second * std::uint64_t{ample.count()} / 3};

  void expect_no_findings() {
    const Findings found = download(findings, stream).at(0);
    EXPECT_EQ(found.violations, 0U) << "the device saw values that the assumption rules out";
    EXPECT_EQ(found.vain_waits, 0U) << "the device waited in vain for a store";
  }

  // The host's part has a thread of its own, as a launch may block.
  template <class Test>
  void run(const std::function<void(const std::stop_token&)>& hosts_part = [](const std::stop_token&) {}) {
    const std::jthread stress([&](const std::stop_token& stop) {
      for (std::uint32_t at = 0; !stop.stop_requested(); at += 17, std::this_thread::yield())
        std::atomic_ref(host_words[noise + at % (rig_words - noise)]).store(at, std::memory_order::relaxed);
    });
    LaunchConfig config{.block_dim = std::uint64_t{2} * device.info().warp_size};
    config.grid_dim = std::min<std::uint64_t>(device.max_grid_size<Stressed<Test>>(config),
                                              rounds(Test::blocks + 1, 2 * device.info().multiprocessors));
    const std::jthread host(hosts_part);
    stream.launch_cooperative(config, Stressed<Test>{rig});
    stream.synchronize();
    expect_no_findings();
  }
};

// Its bytes are all alike, so any mixture of two shows.
constexpr std::uint64_t pattern(std::uint32_t round) { return (round % 256) * 0x0101'0101'0101'0101U; }
constexpr bool is_whole(std::uint64_t word) { return word == pattern(static_cast<std::uint32_t>(word)); }

struct AcrossTheBus {
  static constexpr std::uint32_t blocks = 1;

  PERCH_DEVICE static void run(const perch::LaunchContext& ctx, const Rig& rig) {
    using Word = Ref<MemoryScope::System, std::uint64_t>;
    if (ctx.thread_rank() == 0) {
      Word(rig.host_words[back]).store(1);
      rig.await<MemoryScope::System>(ctx, rig.host_words[there], 1);
    }
    ctx.sync_block();
    for (std::uint32_t round = 0; round < rig.rounds; ++round) {
      Word(rig.host_words[data + payload + ctx.thread_rank()]).store(pattern(round));
      rig.check(is_whole(Word(rig.host_words[data + ctx.thread_rank()]).load()));
    }
  }
};

CASE_F(Litmus, WordsCrossTheBusWholeWhileAKernelRuns, "HW-1") {
  run<AcrossTheBus>([&](const std::stop_token& stop) {
    for (std::uint32_t round = 0; !stop.stop_requested(); ++round, std::this_thread::yield()) {
      std::atomic_ref(host_words[there]).store(std::atomic_ref(host_words[back]).load());
      for (std::uint32_t at = data; at < data + payload; ++at) {
        std::atomic_ref(host_words[at]).store(pattern(round), std::memory_order::relaxed);
        ASSERT_TRUE(is_whole(std::atomic_ref(host_words[payload + at]).load())) << "the host saw a torn word";
      }
    }
  });
}

struct BesideCopies {
  static constexpr std::uint32_t blocks = 1;

  PERCH_DEVICE static void run(const perch::LaunchContext& ctx, const Rig& rig) {
    for (std::uint32_t round = 0; round < 10 * rig.rounds; ++round)
      rig.check(is_whole(perch::AtomicRef(rig.device_words[data + ctx.thread_rank()]).load()));
  }
};

CASE_F(Litmus, ACopyMovesWordsWhole, "HW-2") {
  run<BesideCopies>([&](const std::stop_token& stop) {
    perch::Stream other(device);
    std::array<std::uint64_t, payload> words{};
    for (std::uint32_t round = 0; !stop.stop_requested(); ++round) {
      words.fill(pattern(round));
      other.copy(words, device_words.span().subspan(data, payload));
      other.synchronize();
    }
  });
}

// Two teams take turns: each checks what the other wrote with plain stores, and writes the next number.
template <MemoryScope Reach>
PERCH_DEVICE void pass_to_and_fro(const perch::LaunchContext& ctx, const Rig& rig, std::uint64_t* words,
                                  std::uint32_t team, std::uint32_t rank, std::uint32_t size,
                                  const auto& sync) {
  for (std::uint64_t turn = team; turn < std::uint64_t{2} * rig.rounds; turn += 2) {
    if (rank == 0) rig.await<Reach>(ctx, words[team == 0 ? back : there], turn);
    sync();
    for (std::uint32_t at = data + rank; at < data + payload; at += size) rig.check(words[at]++ == turn);
    sync();
    if (rank == 0)
      Ref<Reach, std::uint64_t>(words[team == 0 ? there : back]).store(turn + 1, std::memory_order::release);
  }
}

struct BetweenWarps {
  static constexpr std::uint32_t blocks = 1;

  PERCH_DEVICE static void run(const perch::LaunchContext& ctx, const Rig& rig) {
    pass_to_and_fro<MemoryScope::Block>(ctx, rig, rig.device_words, ctx.warp_rank(), ctx.lane(),
                                        ctx.warp_size(), [&] { ctx.sync_warp(); });
  }
};

CASE_F(Litmus, AMessagePassesBetweenWarps, "HW-3") { run<BetweenWarps>(); }

template <MemoryScope Reach>
struct BetweenBlocks {
  static constexpr std::uint32_t blocks = Reach == MemoryScope::Device ? 2 : 1;

  PERCH_DEVICE static void run(const perch::LaunchContext& ctx, const Rig& rig) {
    pass_to_and_fro<Reach>(ctx, rig, Reach == MemoryScope::Device ? rig.device_words : rig.host_words,
                           static_cast<std::uint32_t>(ctx.block_rank()), ctx.thread_rank(), ctx.block_size(),
                           [&] { ctx.sync_block(); });
  }
};

CASE_F(Litmus, AMessagePassesBetweenBlocks, "HW-4") { run<BetweenBlocks<MemoryScope::Device>>(); }

CASE_F(Litmus, AMessagePassesBetweenHostAndDevice, "HW-5") {
  run<BetweenBlocks<MemoryScope::System>>([&](const std::stop_token& stop) {
    std::uint64_t stale = 0;
    for (std::uint64_t turn = 1; !stop.stop_requested(); std::this_thread::yield()) {
      if (std::atomic_ref(host_words[there]).load(std::memory_order::acquire) < turn) continue;
      // From the end, which is the likeliest to be still on its way.
      for (std::uint32_t at = data + payload; at-- > data;) stale += host_words[at]++ == turn ? 0U : 1U;
      std::atomic_ref(host_words[back]).store(turn + 1, std::memory_order::release);
      turn += 2;
    }
    EXPECT_EQ(stale, 0U) << "the host saw the flag before the data";
  });
}

// Each block waits for the next, so the first can end only if the last runs. None may find the clock behind
// where the one that it waited for left it.
struct Dominoes {
  Rig rig;

  PERCH_DEVICE void operator()(perch::GridContext& ctx) const {
    std::uint64_t* const own = rig.device_words + ctx.block_rank();
    if (ctx.thread_rank() == 0) {
      if (ctx.block_rank() + 1 < ctx.grid_size()) rig.await<MemoryScope::Device>(ctx, own[1], 1);
      const std::uint64_t theirs = perch::AtomicRef(own[1]).load();
      const std::uint64_t now = ctx.ticks();
      rig.check(now + 1 >= theirs);
      perch::AtomicRef(own[0]).store(now + 1, std::memory_order::release);
    }
    ctx.sync_block();
  }
};

CASE_F(Litmus, EveryBlockOfAFullGridRunsAndReadsOneClock, "HW-6 HW-8") {
  stream.launch_cooperative({perch::fill_device, 32}, Dominoes{rig});
  expect_no_findings();
}

// Counts the ticks from before the host sees it start until after the host tells it to stop.
struct Stopwatch {
  Rig rig;

  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const {
    const std::uint64_t start = ctx.ticks();
    Ref<MemoryScope::System, std::uint64_t>(rig.host_words[back]).store(1);
    rig.await<MemoryScope::System>(ctx, rig.host_words[there], 1);
    rig.host_words[data] = ctx.ticks() - start;
  }
};

// The device's interval holds the host's inner one and lies in its outer one, however slow the machine.
CASE_F(Litmus, TheClockRunsAtItsStatedRate, "HW-8") {
  using Clock = std::chrono::steady_clock;
  // The first launch loads the kernel, which would widen the outer one.
  host_words[there] = 1;
  stream.launch({1, 1}, Stopwatch{rig});
  stream.synchronize();
  host_words[there] = host_words[back] = 0;
  auto inner = std::async(std::launch::async, [&] {
    eventually([&] { return std::atomic_ref(host_words[back]).load() != 0; });
    const Clock::time_point start = Clock::now();
    std::this_thread::sleep_for(50ms);
    const Clock::duration length = Clock::now() - start;
    std::atomic_ref(host_words[there]).store(1);
    return std::chrono::duration<double>(length).count();
  });
  const Clock::time_point start = Clock::now();
  stream.launch({1, 1}, Stopwatch{rig});
  stream.synchronize();
  const double outer = std::chrono::duration<double>(Clock::now() - start).count();
  const double seconds =
      static_cast<double>(host_words[data]) / static_cast<double>(device.info().ticks_per_second);
  EXPECT_GT(seconds, 0.95 * inner.get());
  EXPECT_LT(seconds, 1.05 * outer);
  expect_no_findings();
}

struct FollowPointer {
  std::uint64_t* words;

  PERCH_DEVICE void operator()(perch::LaunchContext& /*ctx*/) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it is how an answer finds its way to the host.
    words[2] = *reinterpret_cast<const std::uint8_t*>(words[0]);
  }
};

CASE_F(Litmus, AddressesAndTheOrderOfBytesAreTheHosts, "HW-10") {
  host_words[0] = reinterpret_cast<std::uintptr_t>(&host_words[1]);
  host_words[1] = 0x0807'0605'0403'0201;
  stream.launch({1, 1}, FollowPointer{host_words.data()});
  stream.synchronize();
  EXPECT_EQ(host_words[2], 1U);
  EXPECT_EQ(std::endian::native, std::endian::little);
}

}  // namespace
}  // namespace conformance
