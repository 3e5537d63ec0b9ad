// Measures what idle kernels cost. The baseline of these rows is a budget, so the ratio must not exceed 1.
#include <array>
#include <cstdint>
#include <perch/perch.hpp>
#include <string>
#include <thread>
#include <vector>

#include "harness.hpp"

namespace {

using namespace std::chrono_literals;

using Message = std::array<std::uint32_t, 16>;

struct Echo {
  using Accepts = perch::Messages<Message>;

  PERCH_DEVICE Message operator()(perch::Context<Echo>& /*ctx*/, const Message& message) const {
    return message;
  }
};

struct Idle {
  double percent_of_a_core;
  double percent_away;  // This is for the kernel that spent the most time off the GPU.
  std::size_t queue_bytes;
};

Idle idle(perch::KernelMode mode) {
  std::vector<perch::Kernel<Echo>> kernels;
  for (int index = 0; index < 8; ++index) {
    kernels.push_back(perch::Device().spawn("idle " + std::to_string(index), Echo{},
                                            perch::LaunchOptions{}.with_mode(mode)));
  }
  // Each kernel must reply before and after the pause, which proves that it was running.
  const auto call_all = [&] {
    std::vector<std::chrono::nanoseconds> away;
    for (const auto& kernel : kernels) {
      bench::require(kernel.call(Message{7}) == Message{7}, "an idle kernel gave a wrong answer");
      away.push_back(kernel.metrics().time_away);
    }
    return away;
  };
  std::this_thread::sleep_for(200ms);
  const auto away_before = call_all();
  const bench::Clock::time_point start = bench::Clock::now();
  const double cpu = bench::percent_of_a_core(3s);
  const double elapsed = bench::microseconds(bench::Clock::now() - start);
  const auto away_after = call_all();
  double away = 0;
  for (std::size_t index = 0; index < kernels.size(); ++index) {
    away = std::max(away, bench::microseconds(away_after[index] - away_before[index]));
  }
  return {cpu, 100 * away / elapsed, kernels.front().metrics().queue_bytes};
}

bench::Figures against(double perch, double budget) { return {{"perch", perch}, {"baseline", budget}}; }

bench::Figures queue_memory() {
  constexpr std::size_t one_queue =
      perch::LaunchOptions{}.input_queue_capacity * (2 * sizeof(Message) + 64) + 4096;
  return against(static_cast<double>(idle(perch::KernelMode::Persistent).queue_bytes), 2 * one_queue);
}

const bool registered =
    bench::add_row("idle_persistent", "% of a core for 8", bench::at_most(1),
                   [] { return against(idle(perch::KernelMode::Persistent).percent_of_a_core, 5); }) &&
    bench::add_row("idle_event_driven", "% of a core for 8", bench::at_most(1),
                   [] { return against(idle(perch::KernelMode::EventDriven).percent_of_a_core, 1); }) &&
    bench::add_row("off_card", "% of the time", bench::at_most(1),
                   [] { return against(idle(perch::KernelMode::Persistent).percent_away, 0.5); }) &&
    bench::add_row("queue_memory", "bytes for both queues", bench::at_most(1), queue_memory);

}  // namespace
