// A scheduled kernel's work, as the host sees it: its memory, what its blocks report, and what they leave.
// perch/detail/work.hpp has the invariants.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "perch/detail/allocation.hpp"
#include "perch/detail/channel.hpp"
#include "perch/detail/work.hpp"

namespace perch::detail {

class Workshop {
 public:
  // `layout` has all but the addresses.
  Workshop(const Actor& actor, const wire::Shop& layout);

  [[nodiscard]] const wire::Shop& shop() const { return shop_; }
  [[nodiscard]] std::size_t device_bytes() const { return yards_.bytes().size(); }

  // ---- These read memory only ----

  [[nodiscard]] std::uint64_t read(std::size_t block, std::uint64_t wire::Timesheet::* field) const;
  // Ask this after the senders' queues.
  [[nodiscard]] bool has_work() const;
  // The error of a kernel one of whose pools is exhausted.
  [[nodiscard]] std::optional<Error> overflow() const;

  // Visits what a kernel that has ended did not run.
  void hand_back(FunctionRef<void(const Leftover&)> visit) const;

 private:
  [[nodiscard]] std::size_t blocks() const;
  void hand_back_from(std::size_t block, FunctionRef<void(const Leftover&)> visit) const;

  const Actor& actor_;
  wire::Shop shop_;
  Allocation yards_;  // The count of tokens, and then each block's.
  Allocation timesheets_;
};

}  // namespace perch::detail
