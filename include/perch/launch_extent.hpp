// Declares LaunchExtent, the number of elements that a launch covers. The host may know it, or only the
// device.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <limits>

#include "perch/backend/macros.hpp"
#include "perch/launch_config.hpp"

namespace perch {

namespace detail {

struct GridStrideParams;
struct LoopParams;

[[noreturn]] void refuse_extent(const char* operation, std::uint64_t operand, const char* why);

}  // namespace detail

/// A number of elements, for `Stream::launch`. The kernel reads it from `LaunchContext::extent`.
class LaunchExtent {
 public:
  /// How many times a ceiling can be derived from, one after another.
  static constexpr std::size_t max_derivations = 4;

  /// The grid is sized for `count`, here and now.
  [[nodiscard]] static constexpr LaunchExtent exact(std::uint64_t count) { return LaunchExtent(count); }

  ///@{
  /// The extent is whatever `*live` holds when the launch runs, up to `max`, so one recorded launch serves
  /// every length. The device must be able to read it, and null throws `Status::InvalidArgument`. An earlier
  /// launch or copy may write it, but nothing may while the launch runs.
  [[nodiscard]] static constexpr LaunchExtent ceiling(std::uint64_t max, const std::uint64_t* live) {
    return LaunchExtent(max).read_from(live, nullptr);
  }
  [[nodiscard]] static constexpr LaunchExtent ceiling(std::uint64_t max, const std::uint32_t* live) {
    return LaunchExtent(max).read_from(nullptr, live);
  }
  ///@}

  ///@{
  /// Derives one stage's extent from another's, on the host. Under a ceiling, the device repeats the
  /// arithmetic on the live value. Throws `Status::InvalidArgument` for a divisor of zero, a result past 64
  /// bits, or more than `max_derivations` from a ceiling.
  [[nodiscard]] constexpr LaunchExtent div_floor(std::uint64_t divisor) const {
    return then("div_floor", {Operation::DivFloor, divisor});
  }
  [[nodiscard]] constexpr LaunchExtent div_ceil(std::uint64_t divisor) const {
    return then("div_ceil", {Operation::DivCeil, divisor});
  }
  [[nodiscard]] constexpr LaunchExtent times(std::uint64_t factor) const {
    return then("times", {Operation::Times, factor});
  }
  [[nodiscard]] constexpr LaunchExtent plus(std::uint64_t more) const {
    return then("plus", {Operation::Plus, more});
  }
  [[nodiscard]] constexpr LaunchExtent at_most(std::uint64_t limit) const {
    return then("at_most", {Operation::AtMost, limit});
  }
  ///@}

  /// Whether the host knows the extent, which is then `max`.
  [[nodiscard]] constexpr bool is_exact() const { return wide_ == nullptr && narrow_ == nullptr; }
  /// The most that the extent can be. Size scratch memory by this, and take strides from it.
  [[nodiscard]] constexpr std::uint64_t max() const { return derived_from(bound_); }
  /// The extent now, for a kernel that holds this as a member. It is never more than `max`: a live value past
  /// the ceiling counts as the ceiling here, and only a launch over the extent reports it.
  [[nodiscard]] PERCH_DEVICE std::uint64_t value() const {
    const std::uint64_t source = live();
    return derived_from(source < bound_ ? source : bound_);
  }

  /// Exact extents compare by count, and ceilings by bound, address and derivations. No live value is read.
  friend constexpr bool operator==(const LaunchExtent&, const LaunchExtent&) = default;
  /// Prints it on one line, for people to read. No live value is read.
  friend std::ostream& operator<<(std::ostream& out, const LaunchExtent& extent);

 private:
  friend struct detail::GridStrideParams;
  friend struct detail::LoopParams;

  // None of these ever turns a smaller count into a larger result, so `max` bounds every live value.
  enum class Operation : std::uint8_t { DivFloor, DivCeil, Times, Plus, AtMost };

  struct Step {
    Operation operation = Operation::Plus;
    std::uint64_t operand = 0;

    [[nodiscard]] constexpr std::uint64_t of(std::uint64_t count) const {
      switch (operation) {
        case Operation::DivFloor: return count / operand;
        case Operation::DivCeil: return detail::div_ceil(count, operand);
        case Operation::Times: return count * operand;
        case Operation::Plus: return count + operand;
        default: return count < operand ? count : operand;
      }
    }

    friend constexpr bool operator==(const Step&, const Step&) = default;
  };

  constexpr explicit LaunchExtent(std::uint64_t bound) : bound_(bound) {}

  [[nodiscard]] constexpr LaunchExtent read_from(const std::uint64_t* wide,
                                                 const std::uint32_t* narrow) const {
    LaunchExtent changed = *this;
    changed.wide_ = wide;
    changed.narrow_ = narrow;
    if (changed.is_exact())
      detail::refuse_extent("ceiling", bound_, "the address of its live extent is null");
    return changed;
  }

  [[nodiscard]] constexpr LaunchExtent then(const char* name, Step step) const {
    constexpr std::uint64_t most = std::numeric_limits<std::uint64_t>::max();
    const auto& [operation, operand] = step;
    if (operation <= Operation::DivCeil && operand == 0)
      detail::refuse_extent(name, operand, "a divisor must be at least 1");
    if ((operation == Operation::Times && operand > 0 && max() > most / operand) ||
        (operation == Operation::Plus && max() > most - operand)) {
      detail::refuse_extent(name, operand, "the result would not fit 64 bits");
    }
    if (is_exact()) return exact(step.of(bound_));
    if (step_count_ == max_derivations) {
      detail::refuse_extent(
          name, operand, "a ceiling takes at most 4 derivations; have a kernel write the next live extent");
    }
    LaunchExtent changed = *this;
    changed.steps_[changed.step_count_++] = step;
    return changed;
  }

  [[nodiscard]] constexpr std::uint64_t derived_from(std::uint64_t count) const {
    for (std::uint32_t step = 0; step < step_count_; ++step) count = steps_[step].of(count);
    return count;
  }

  [[nodiscard]] PERCH_DEVICE std::uint64_t live() const {
    return wide_ != nullptr ? *wide_ : narrow_ != nullptr ? *narrow_ : bound_;
  }

  std::uint64_t bound_;  // The exact count, or the ceiling before any derivation.
  const std::uint64_t* wide_ = nullptr;
  const std::uint32_t* narrow_ = nullptr;
  std::array<Step, max_derivations> steps_{};
  std::uint32_t step_count_ = 0;
};

}  // namespace perch
