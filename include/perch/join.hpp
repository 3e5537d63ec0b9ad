// Declares the values with which a scheduled handler orders its items and places them.
#pragma once

#include <cstdint>

namespace perch {

namespace detail {
template <class Payload>
class JoinTable;
}  // namespace detail

/// Refers to an open join, from `Context::join`. It is a plain value of 8 bytes, so it can travel in a
/// payload or be stored in memory. It means something only to the kernel that opened it.
class Join {
 public:
  /// Makes an empty one. Arriving at it does nothing.
  constexpr Join() = default;

  /// Whether both refer to the same join, or both are empty.
  friend constexpr bool operator==(const Join&, const Join&) = default;

 private:
  template <class Payload>
  friend class detail::JoinTable;

  constexpr Join(std::uint32_t record, std::uint32_t tag) : record_(record), tag_(tag) {}

  std::uint32_t record_ = 0;
  std::uint32_t tag_ = 0;
};

/// Names the block that must run an item, by its `block_rank`: `ctx.spawn(item, perch::OnBlock{3});`. The
/// handler needs the trait `Joins`, and the item counts against `join_capacity` until it starts.
enum class OnBlock : std::uint32_t {};

}  // namespace perch
