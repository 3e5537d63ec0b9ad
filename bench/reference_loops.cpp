// perch-bench-reference: compares loops and reductions on the reference backend with plain loops on one core.
// It exits non-zero if a result is wrong, or if Perch takes more than 1.5 times as long.
#include <algorithm>
#include <chrono>
#include <functional>
#include <iomanip>
#include <iostream>
#include <perch/buffer.hpp>
#include <perch/stream.hpp>
#include <vector>

namespace {

using Index = std::uint64_t;

constexpr Index side = 2048;
constexpr Index count = side * side;
constexpr double most_ratio = 1.5;
constexpr std::size_t rounds = 31;

// Alternates the two sides, and prints their median times. Returns whether the ratio meets the target.
bool compare(const char* name, const std::function<void()>& perch, const std::function<void()>& plain) {
  const auto time = [](const std::function<void()>& run) {
    const auto start = std::chrono::steady_clock::now();
    run();
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  };
  std::vector<double> ours;
  std::vector<double> theirs;
  while (ours.size() < rounds) {
    ours.push_back(time(perch));
    theirs.push_back(time(plain));
  }
  std::ranges::sort(ours);
  std::ranges::sort(theirs);
  const double ratio = ours[rounds / 2] / theirs[rounds / 2];
  std::cout << std::fixed << std::setprecision(2) << name << ": perch " << ours[rounds / 2]
            << " ms, baseline " << theirs[rounds / 2] << " ms, ratio " << ratio
            << (ratio <= most_ratio ? "\n" : ", MISSED\n");
  return ratio <= most_ratio;
}

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

}  // namespace

int main() try {
  const perch::Device device;
  perch::Stream stream(device);
  std::cout << device.info().name << '\n';
  perch::CoherentBuffer<double> arrays(device, 4 * count);
  double* const b = arrays.data();
  double* const c = b + count;
  double* const ours = c + count;
  double* const theirs = ours + count;
  // These are small integers, so every sum is exact in any order.
  for (Index i = 0; i < 2 * count; ++i) b[i] = static_cast<double>(i % 11);

  bool is_met = compare(
      "triad",
      [&] {
        stream.parallel_for(count, [=] PERCH_DEVICE(Index i) { ours[i] = b[i] + 3 * c[i]; });
        stream.synchronize();
      },
      [=] {
        for (Index i = 0; i < count; ++i) theirs[i] = b[i] + 3 * c[i];
      });
  require(std::equal(ours, ours + count, theirs), "the triad is wrong");

  const auto around = [=] PERCH_HOST_DEVICE(Index i) {
    return b[i - side] + b[i - 1] + b[i + 1] + b[i + side];
  };
  is_met &= compare(
      "stencil",
      [&] {
        stream.parallel_for(
            perch::IndexRange(side - 1, side - 1).starting_at(1, 1),
            [=] PERCH_DEVICE(Index x, Index y) { ours[y * side + x] = around(y * side + x); });
        stream.synchronize();
      },
      [=] {
        for (Index y = 1; y < side - 1; ++y) {
          for (Index x = 1; x < side - 1; ++x) theirs[y * side + x] = around(y * side + x);
        }
      });
  require(std::equal(ours, ours + count, theirs), "the stencil is wrong");

  is_met &= compare(
      "dot",
      [&] {
        *ours = stream.parallel_reduce(count, 0.0, std::plus<>(),
                                       [=] PERCH_DEVICE(Index i) { return b[i] * c[i]; });
      },
      [=] {
        double sum = 0;
        for (Index i = 0; i < count; ++i) sum += b[i] * c[i];
        *theirs = sum;
      });
  require(*ours == *theirs, "the dot product is wrong");
  return is_met ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
