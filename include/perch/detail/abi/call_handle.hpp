// The untyped contents of a Responder, and how a handler's ServerCall types look to the library.
// protocol/call_slot.hpp describes what a handle points to.
#pragma once

#include <cstdint>

namespace perch::detail::wire {

inline constexpr std::uint32_t max_item_bytes = 1024;
inline constexpr std::uint32_t max_reply_stream_capacity = 65536;

struct CallSlot;
struct CallCounters;

struct CallHandle {
  CallSlot* slot = nullptr;  // This is null if there is no call.
  CallCounters* counters = nullptr;
  std::uint32_t generation = 0;
  std::uint16_t log2_capacity = 0;
  bool has_deadline = false;
};

struct CallShape {
  enum class Kind : std::uint8_t { NoServerCall, OneReply, Stream };

  Kind kind = Kind::NoServerCall;
  std::uint32_t item_bytes = 0;  // This is zero if the one reply is void.
};

}  // namespace perch::detail::wire
