// Completes a ReplyToken on the device. Any block can do so, whichever kernel the request was sent to.
// protocol/reply_token.hpp has the invariants.
#pragma once

#include "perch/detail/kernel/thread_group.hpp"
#include "perch/detail/protocol/reply_token.hpp"
#include "perch/device/atomic.hpp"

namespace perch::detail {

// Every thread of `group` calls this, and stores a part of the packet. It does not fence, because one release
// can serve many replies: a caller that promises ordering releases first.
PERCH_DEVICE inline void complete(wire::ReplyToken token, wire::Outcome outcome,
                                  std::span<const std::byte> body, ThreadGroup group) {
  const wire::ReplyPacket packet{token, outcome, body};
  auto* const to = reinterpret_cast<std::byte*>(token.address());  // NOLINT(performance-no-int-to-ptr)
  if (token.is_completion()) {
    PERCH_DETAIL_ROLLED
    for (std::uint32_t at = group.rank; at < token.length(); at += group.size)
      SystemRef<std::uint64_t>(as<std::uint64_t>(to)[at]).store(packet.word(at));
  } else {
    PERCH_DETAIL_ROLLED
    for (std::uint32_t at = group.rank; at < token.length(); at += group.size)
      backend::store_pair(as<WordPair>(to) + at, packet.pair(at));
  }
}

}  // namespace perch::detail
