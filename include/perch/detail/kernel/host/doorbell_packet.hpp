// Recognises the doorbell's packet and unpacks it, in a warp whose lanes have each read one word of the
// doorbell. protocol/host_queue.hpp has the invariants.
#pragma once

#include "perch/detail/kernel/block.hpp"

namespace perch::detail {

// Some bits of a word, and the values that they are expected to have.
struct WordPattern {
  std::uint64_t mask = 0;
  std::uint64_t bits = 0;

  static constexpr WordPattern exactly(std::uint64_t word) { return {~std::uint64_t{0}, word}; }
  [[nodiscard]] constexpr bool matches(std::uint64_t word) const { return (word & mask) == bits; }
};

template <class Handler>
struct DoorbellPacket {
  using Doorbell = wire::Doorbell;

  // The words of the doorbell that are in use.
  static constexpr std::uint32_t words = Doorbell::packet_word + sizes_for<Handler>.doorbell_words;

  [[nodiscard]] static constexpr std::uint32_t word_of(unsigned lane) {
    return lane < words ? lane : Doorbell::control_word;
  }

  // Returns what this lane reads if the message `next` is in the packet, and the control word is unchanged.
  [[nodiscard]] static constexpr WordPattern pattern(unsigned lane, std::uint64_t next,
                                                     std::uint64_t control) {
    if (lane == Doorbell::control_word) return WordPattern::exactly(control);
    if (lane == Doorbell::tail_word) return WordPattern::exactly(wire::tail_value(next + 1, true));
    return lane < words ? WordPattern{~wire::data_mask, wire::flagged(0, next + 1)} : WordPattern{};
  }

  // Stores this lane's part of the body, unless that starts at or after `bytes`.
  PERCH_DEVICE static void store_body(unsigned lane, std::uint64_t word, std::byte* to,
                                      std::uint32_t bytes = wire::max_packet_bytes) {
    const unsigned index = lane - Doorbell::packet_word - 1;
    if (lane > Doorbell::packet_word && lane < words && index * wire::bytes_per_word < bytes)
      as<wire::Payload6>(to)[index] = wire::Payload6::of(word);
  }

  // The whole warp calls this after it has acquired, to copy a body that is only in the ring.
  PERCH_DEVICE static void fetch_body(const Block<Handler>& block, wire::Header header, std::uint32_t slot,
                                      std::byte* to) {
    block.warp().template copy_units<2>(as<Vec16>(block.queue.message_at(slot)), as<Vec16>(to),
                                        wire::round_up(header.bytes(), 16U) / 16);
  }
};

}  // namespace perch::detail
