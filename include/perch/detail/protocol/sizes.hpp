// Derives the sizes of packets and buffers from a handler's signatures. The kernel does this at compile time
// and the library at run time, with the same code, so that the two agree.
#pragma once

#include "perch/detail/abi/descriptor.hpp"
#include "perch/detail/protocol/host_queue.hpp"
#include "perch/detail/protocol/link.hpp"

namespace perch::detail {

// Block 0 of a grid copies each message for the other blocks, which is faster from shared memory.
constexpr std::uint32_t longest_staged_message(Scope scope) {
  return scope == Scope::Grid ? 4 * wire::max_staged_bytes : wire::max_staged_bytes;
}

// Returns the length of the extension that a long packet needs for a message of this size.
constexpr std::uint32_t extension_words_for(std::uint32_t bytes) {
  if (bytes <= wire::max_packet_bytes) return 0;
  return greatest(wire::packet_words(bytes) - wire::max_packet_words, 1U);
}

struct ProtocolSizes {
  std::uint32_t message_bytes = 0;       // The largest message type. A span counts as one element.
  std::uint32_t reply_bytes = 0;         // The largest reply type, likewise.
  std::uint32_t staged_reply_bytes = 0;  // The largest reply that is staged in shared memory.
  std::uint32_t doorbell_words = 1;      // The length of the doorbell's packet.
  std::uint32_t extension_words = 0;     // The most that a long packet has beyond that.
  std::uint32_t completion_words = 1;    // The length of a completion slot.
  std::uint32_t inline_bytes = 0;        // The largest message type that always fits a K2K packet.
  std::uint64_t staged_reply_types = 0;  // A bit for each message type whose reply is staged.
  std::uint64_t payload_types = 0;       // A bit for each message type that may not fit a K2K packet.
  bool accepts_span = false;
  bool returns_span = false;
  bool has_long_messages = false;  // Some message may not fit the Doorbell.
  bool has_long_replies = false;   // Some reply may not fit a completion slot.

  constexpr explicit ProtocolSizes(std::span<const Signature> signatures) {
    const auto grow = [](std::uint32_t& most, std::uint32_t value) { most = greatest(most, value); };
    std::uint64_t type_bit = 1;
    for (const auto& [message, reply] : signatures) {
      grow(message_bytes, message.bytes);
      grow(reply_bytes, reply.bytes);
      accepts_span |= message.is_span;
      returns_span |= reply.is_span;
      has_long_messages |= !message.fits(wire::max_packet_bytes);
      if (message.is_span || message.fits(wire::max_long_packet_bytes)) {
        const std::uint32_t bytes = message.is_span ? wire::max_long_packet_bytes : message.bytes;
        grow(doorbell_words, least(wire::packet_words(bytes), wire::max_packet_words));
        grow(extension_words, extension_words_for(bytes));
      }
      if (message.fits(wire::max_inline_bytes))
        grow(inline_bytes, message.bytes);
      else
        payload_types |= type_bit;
      if (reply.fits(wire::max_packet_bytes))
        grow(completion_words, wire::packet_words(reply.bytes));
      else
        has_long_replies = true;
      if (reply.bytes > 0 && reply.fits(wire::max_staged_bytes)) {
        grow(staged_reply_bytes, reply.bytes);
        staged_reply_types |= type_bit;
      }
      type_bit <<= 1U;
    }
  }

  [[nodiscard]] constexpr bool all_fit_a_long_packet() const {
    return !accepts_span && message_bytes <= wire::max_long_packet_bytes;
  }
};

constexpr ProtocolSizes sizes_of(const KernelDescriptor& descriptor) {
  return ProtocolSizes(descriptor.signatures);
}

}  // namespace perch::detail
