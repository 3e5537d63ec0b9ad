// Registers, runs and judges the benchmarks, each of which is a row of the output. Perch and its baseline
// alternate in one process, and their medians are compared.
#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <ctime>
#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace bench {

using Clock = std::chrono::steady_clock;
using Samples = std::vector<double>;

// Latency depends on which slice of L2 holds a word, so both sides of such a row rotate among this many
// words. A grid barrier's word belongs to its stream.
inline constexpr std::size_t locations = 9;

inline double microseconds(Clock::duration length) {
  return std::chrono::duration<double, std::micro>(length).count();
}

template <class Run>
double microseconds_of(const Run& run) {
  const Clock::time_point start = Clock::now();
  run();
  return microseconds(Clock::now() - start);
}

// Sleeps for `length`, and returns the processor time that the process took meanwhile.
inline double percent_of_a_core(Clock::duration length) {
  const std::clock_t start = std::clock();
  const double elapsed = microseconds_of([&] { std::this_thread::sleep_for(length); });
  return 1e8 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / elapsed;
}

inline void spin_until(Clock::time_point time) {
  while (Clock::now() < time) {
  }
}

inline double quantile(Samples samples, double fraction) {
  const auto at =
      samples.begin() + static_cast<std::ptrdiff_t>(fraction * static_cast<double>(samples.size() - 1));
  std::ranges::nth_element(samples, at);
  return *at;
}

inline void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

struct Target {
  double bound;
  bool is_upper;

  [[nodiscard]] bool is_met_by(double value) const { return is_upper ? value <= bound : value >= bound; }
};
constexpr Target at_most(double bound) { return {bound, true}; }
constexpr Target at_least(double bound) { return {bound, false}; }

// A row's results, by counter name. "ratio" is computed from "perch" and "baseline".
using Figures = std::map<std::string, double>;

// Collects wrong results and missed targets, by row.
inline std::map<std::string, std::string>& problems() {
  static std::map<std::string, std::string> found;
  return found;
}

inline std::string judge(const char* name, Target target, Figures& figures) {
  const bool met = target.is_met_by(figures["ratio"] = figures.at("perch") / figures.at("baseline"));
  const std::string verdict = (target.is_upper ? "ratio at most " : "ratio at least ") +
                              std::to_string(target.bound).substr(0, 4) + (met ? ": met" : ": MISSED");
  if (!met) problems()[name] = verdict;
  return verdict;
}

// Registers a measurement, which throws on a wrong result. It must take three seconds or more, so that Google
// Benchmark runs only one iteration. With a target, its figures are judged by their ratio.
inline bool add_row(const char* name, const char* unit, std::optional<Target> target,
                    Figures (*measure)()) noexcept {
  benchmark::RegisterBenchmark(name, [=](benchmark::State& state) {
    try {
      Figures figures;
      while (state.KeepRunning()) figures = measure();
      state.SetLabel(target ? std::string(unit) + "; " + judge(name, *target, figures) : unit);
      for (const auto& [counter, value] : figures) state.counters[counter] = value;
    } catch (const std::exception& error) {
      problems()[name] = error.what();
      state.SkipWithError(error.what());
    }
  });
  return true;
}

struct Comparison {
  Samples perch, baseline;

  [[nodiscard]] Figures at(double fraction) const {
    return {{"perch", quantile(perch, fraction)}, {"baseline", quantile(baseline, fraction)}};
  }
};

// Alternates the two sides for `length`, after one round of each that is thrown away. Each appends its
// samples.
inline Comparison interleave(std::chrono::seconds length, const std::function<void(Samples&)>& perch,
                             const std::function<void(Samples&)>& baseline) {
  Comparison samples;
  perch(samples.perch);
  baseline(samples.baseline);
  samples = {};
  for (const Clock::time_point end = Clock::now() + length; Clock::now() < end;) {
    perch(samples.perch);
    baseline(samples.baseline);
  }
  return samples;
}

// Activates a kernel for one round only, so that it cannot disturb the baseline's rounds.
template <class Kernel>
class ScopedActivation {
 public:
  explicit ScopedActivation(const Kernel& kernel) : kernel_(kernel) { kernel_.activate(); }
  ScopedActivation(const ScopedActivation&) = delete;
  ScopedActivation& operator=(const ScopedActivation&) = delete;
  ~ScopedActivation() noexcept(false) {
    if (std::uncaught_exceptions() == 0) kernel_.deactivate();
  }

 private:
  const Kernel& kernel_;
};

}  // namespace bench
