// The limits on messages that the typed API checks at compile time, and that the library checks at run time.
#pragma once

#include <cstdint>

namespace perch::detail {

// The headers use these two in place of std::min and std::max, because <algorithm> is slow to compile, and
// because device code cannot bind a reference to a host constant.
template <class T>
constexpr T least(T a, T b) {
  return a < b ? a : b;
}
template <class T, class... More>
constexpr T greatest(T most, More... more) {
  ((most = most < more ? more : most), ...);
  return most;
}

}  // namespace perch::detail

namespace perch::detail::wire {

inline constexpr std::uint32_t max_message_bytes = 64 * 1024;
inline constexpr std::uint32_t max_types = 64;
inline constexpr std::uint32_t max_alignment = 16;
inline constexpr std::uint32_t max_sends = 1024;
inline constexpr std::uint32_t max_spawns = 16;
inline constexpr std::uint32_t max_payload_bytes = 128;  // This bounds the payload of a work item.
inline constexpr std::uint32_t max_scheduled_reply_bytes = 64;

template <class Integer>
constexpr Integer round_up(Integer value, Integer multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

}  // namespace perch::detail::wire
