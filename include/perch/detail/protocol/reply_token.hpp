// How a call from the host or an `ask` from a kernel gets its reply.
//
// The requester reserves a packet for the reply, and a ReplyToken is that packet's address and format. A
// token is a plain 8-byte value, so it can be stored or sent on in a message. Whoever ends up with it, any
// block or the host, completes the request by writing the packet. If the reply is too long for the packet,
// the requester also reserves a payload slot, which directly follows the packet.
//
// Invariants
//  1. Exactly one holder completes a token, so the packet has one writer.
//  2. The requester does not reuse or free the packet until every word of it has arrived.
//  3. A token for a long reply is released and acquired at each step, even under Ordering::MessageOnly. The
//     replier's stores to the payload slot therefore follow the requester's reads of the previous reply
//     there, and precede the packet.
//  4. A token for a span is passed only to a kernel whose longest reply fits the sender's `max_message_size`.
//     By induction the span fits the requester's slot, so the token need not hold that slot's size.
#pragma once

#include <atomic>

#include "perch/backend/macros.hpp"
#include "perch/detail/abi/limits.hpp"
#include "perch/detail/protocol/flagged_word.hpp"
#include "perch/error.hpp"

namespace perch::detail::wire {

// A reply is long if it is a span or has more bytes than this. A completion slot and a Doorbell hold no more.
inline constexpr std::uint32_t max_packet_bytes = 64;
// A short reply is read in whole pairs or words, so its buffer is a little longer.
inline constexpr std::uint32_t reply_buffer_bytes = (packet_pairs(max_packet_bytes) - 1) * sizeof(Payload12);

// How a handler ended. Zero is the usual case: a reply of the expected size. The threads of a group combine
// their outcomes by an atomic maximum, so a failure overrides a length.
struct Outcome {
  // A message that was forwarded gets its reply from another handler.
  enum class Kind : std::uint8_t { Replied, Refused, Failed, Forwarded };

  std::uint64_t bits;

  static constexpr Outcome make(Kind kind, std::uint32_t value) {
    return {std::uint64_t{static_cast<std::uint8_t>(kind)} << 32U | value};
  }
  static constexpr Outcome refusal(Status why) { return make(Kind::Refused, static_cast<std::uint8_t>(why)); }
  [[nodiscard]] constexpr Kind kind() const { return static_cast<Kind>(bits >> 32U & 3U); }
  [[nodiscard]] constexpr bool failed() const { return kind() != Kind::Replied; }
  [[nodiscard]] constexpr bool is_forwarded() const { return kind() == Kind::Forwarded; }
  // Returns the status of an outcome that has `failed`.
  [[nodiscard]] constexpr Progress why() const {
    return kind() == Kind::Refused ? Progress{static_cast<Status>(value())}
                                   : Progress{Status::HandlerFailed, value()};
  }
  // Returns the bytes in a reply, the Status of a refusal, or the handler's failure code. Only a span, and a
  // long reply that passes through an RxSlot, give their size.
  [[nodiscard]] constexpr std::uint32_t value() const { return static_cast<std::uint32_t>(bits); }
};

// Returns the offset of a payload slot from its packet.
constexpr std::uint32_t payload_offset(std::uint32_t packet_words) {
  return round_up(packet_words * std::uint32_t{sizeof(std::uint64_t)}, max_alignment);
}

struct ReplyToken {
  // The reply goes to a packet in the asking block's reply ring, which is in device or in host memory, or to
  // the completion slot of a host's call.
  enum class Place : std::uint8_t { DevicePacket, HostPacket, Completion };

  std::uint64_t bits;  // This is zero if nobody waits for a reply.

  // `length` counts the words of a completion slot, or the pairs of a packet. `type` is the asking kernel's
  // number for the type of the reply.
  static constexpr ReplyToken make(std::uintptr_t address, std::uint32_t length, std::uint32_t flag,
                                   std::uint32_t type, Place place, bool has_payload = false) {
    // The mask lets a compiler see the format of a token that it has just made.
    return {(address / sizeof(std::uint64_t) & address_mask) |
            std::uint64_t{length | flag << 6U | type << 7U | (has_payload ? 1U << 13U : 0U) |
                          static_cast<std::uint32_t>(place) << 14U}
                << format_shift};
  }
  // Extracts the token from the first pair of a K2K packet.
  static constexpr ReplyToken in(Payload12 head) { return {head.second | std::uint64_t{head.third} << 32U}; }
  // Returns a token for the same reply at another address, in host memory.
  [[nodiscard]] constexpr ReplyToken moved_to(std::uintptr_t to) const {
    return make(to, length(), flag(), type(), is_completion() ? Place::Completion : Place::HostPacket,
                has_payload());
  }

  [[nodiscard]] constexpr bool is_owed() const { return bits != 0; }
  [[nodiscard]] constexpr std::uintptr_t address() const {
    return (bits & address_mask) * sizeof(std::uint64_t);
  }
  [[nodiscard]] constexpr std::uint32_t length() const { return format() & 63U; }
  [[nodiscard]] constexpr std::uint32_t flag() const { return format() >> 6U & 1U; }
  [[nodiscard]] constexpr std::uint32_t type() const { return format() >> 7U & 63U; }
  [[nodiscard]] constexpr bool has_payload() const { return (format() >> 13U & 1U) != 0; }
  [[nodiscard]] constexpr bool is_in_host_memory() const { return format() >> 14U != 0; }
  [[nodiscard]] constexpr bool is_completion() const { return format() >> 15U != 0; }
  [[nodiscard]] constexpr std::uint32_t words() const { return is_completion() ? length() : 2 * length(); }
  [[nodiscard]] PERCH_HOST_DEVICE std::byte* payload() const {
    return reinterpret_cast<std::byte*>(address() + payload_offset(words()));  // NOLINT(*-no-int-to-ptr)
  }

 private:
  static constexpr std::uint32_t format_shift = 48;
  static constexpr std::uint64_t address_mask = (std::uint64_t{1} << format_shift) - 1;

  [[nodiscard]] constexpr std::uint32_t format() const {
    return static_cast<std::uint32_t>(bits >> format_shift);
  }
};

// The type and size of the message in a K2K packet. It shares the packet's first pair with a ReplyToken.
struct PacketHeader {
  // This type stands for a perch::Unanswered, because the replier does not know the asker's number for that.
  static constexpr std::uint32_t lost = max_types;

  std::uint32_t bits;

  static constexpr PacketHeader make(std::uint32_t type, std::uint32_t bytes) { return {type | bytes << 8U}; }
  [[nodiscard]] constexpr std::uint32_t type() const { return bits & 0xffU; }
  [[nodiscard]] constexpr std::uint32_t bytes() const { return bits >> 8U; }
  [[nodiscard]] constexpr Payload12 head(ReplyToken token) const {
    return {bits, static_cast<std::uint32_t>(token.bits), static_cast<std::uint32_t>(token.bits >> 32U)};
  }
};

// Encodes the packet that completes a token. The requester may have reserved more than `body` holds, and
// ignores that part.
struct ReplyPacket {
  ReplyToken token;
  Outcome outcome;
  std::span<const std::byte> body;  // It is aligned to 4 bytes, and padded to whole words or pairs.

  // Returns one word of a completion slot, which holds the Outcome and then the body.
  [[nodiscard]] PERCH_HOST_DEVICE std::uint64_t word(std::uint32_t index) const {
    return flagged(index == 0 ? outcome.bits : part<Payload6>(index).word(), token.flag());
  }

  // Returns one pair of a K2K packet, which holds a PacketHeader and then the body or a perch::Unanswered.
  [[nodiscard]] PERCH_HOST_DEVICE WordPair pair(std::uint32_t index) const {
    const Progress why = outcome.why();
    const PacketHeader header = outcome.failed() ? PacketHeader::make(PacketHeader::lost, 0)
                                                 : PacketHeader::make(token.type(), outcome.value());
    const Payload12 data = index == 0 ? header.head({})
                           : outcome.failed()
                               ? Payload12{static_cast<std::uint8_t>(why.status), why.handler_code, 0}
                               : part<Payload12>(index);
    return data.pair(token.flag());
  }

 private:
  template <class Part>
  [[nodiscard]] PERCH_HOST_DEVICE Part part(std::uint32_t index) const {
    return index * sizeof(Part) <= body.size() ? reinterpret_cast<const Part*>(body.data())[index - 1]
                                               : Part();
  }
};

// Returns the size of the reply in a token's payload slot, given the first word of its packet.
constexpr std::uint32_t payload_bytes(ReplyToken token, std::uint64_t first_word) {
  if (!token.has_payload()) return 0;
  if (!token.is_completion()) return PacketHeader{static_cast<std::uint32_t>(first_word)}.bytes();
  return Outcome{first_word}.failed() ? 0 : Outcome{first_word}.value();
}

// Completes a token on the host. `to` is the token's address, or if that is in device memory, a buffer of
// `token.words()` words that the caller then copies there. kernel/reply.hpp has the device's version.
inline void complete(ReplyToken token, Outcome outcome, std::span<const std::byte> body, std::uint64_t* to) {
  const ReplyPacket packet{token, outcome, body};
  for (std::uint32_t at = 0; at < token.words(); ++at) {
    const std::uint64_t word = token.is_completion() ? packet.word(at)
                               : at % 2 == 0         ? packet.pair(at / 2).low
                                                     : packet.pair(at / 2).high;
    std::atomic_ref(to[at]).store(word, std::memory_order::release);
  }
}

}  // namespace perch::detail::wire
