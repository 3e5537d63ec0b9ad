// The memory of a grid's channels. Each block has a region, which holds the slots that it reads. For each
// channel that is two arrays of packets, and then each slot's count of puts and its count of gets.
//
// Invariants
//  1. A slot's value number n, counted from 0, is an LL packet in array n % 2, and its flag is the low 16
//     bits of n / 2 + 1. A region starts as zeros. No value is skipped, so a stale packet always has the
//     previous flag, however often flags wrap. The reader clears nothing.
//  2. Only a slot's writer stores its packets and its count of puts, and only its reader its count of gets.
//     Each keeps its count in a register, and stores it for the next writer or reader, whom a barrier orders.
//  3. There is no flow control. The program puts value n + 2 only after value n has been read, as it does if
//     two blocks trade values at every step. A reader that finds any third flag traps.
//  4. The regions are in device memory. If the grid is one cluster they can be in shared memory instead. Then
//     a cluster barrier follows their loading, and another precedes their saving or a block's exit.
#pragma once

#include <concepts>

#include "perch/channel.hpp"
#include "perch/detail/abi/channel_params.hpp"
#include "perch/detail/abi/limits.hpp"
#include "perch/detail/protocol/flagged_word.hpp"

namespace perch::detail::wire {

inline constexpr std::size_t max_channel_value_bytes = 128;
inline constexpr std::size_t max_channel_bytes = 256 * std::size_t{1024};

// A short value takes one word, so the slots of a warp's lanes share few cache lines.
template <std::size_t Bytes>
struct ChannelPacket {
  static constexpr bool is_one_word = Bytes <= bytes_per_word;
  static constexpr std::size_t pairs = (Bytes + sizeof(Payload12) - 1) / sizeof(Payload12);
  static constexpr std::size_t stride =
      is_one_word ? sizeof(std::uint64_t) : std::bit_ceil(pairs) * sizeof(WordPair);
};

constexpr std::uint32_t channel_flag(std::uint32_t number) { return (number / 2 + 1) % flag_period; }
constexpr bool is_later_flag(std::uint32_t found, std::uint32_t expected) {
  return (expected - found) % flag_period > 1;
}

// The offsets within one channel's part of a region.
template <class Which>
struct ChannelLayout {
  static_assert(std::derived_from<Which, Channel<typename Which::value_type, Which::slots, Which::ordering>>,
                "perch: each type in Channels is a perch::Channel, or a struct derived from one");
  static_assert(std::is_trivially_copyable_v<typename Which::value_type> &&
                    sizeof(typename Which::value_type) <= max_channel_value_bytes,
                "perch: a channel's value is trivially copyable, and has at most 128 bytes");
  static_assert(Which::slots > 0, "perch: a channel has at least one slot");

  using Packet = ChannelPacket<sizeof(typename Which::value_type)>;
  static constexpr std::size_t array_bytes = round_up(Which::slots * Packet::stride, channel_alignment);
  // Readers poll the packets, so the counts have cache lines of their own.
  static constexpr std::size_t puts = 2 * array_bytes;
  static constexpr std::size_t gets = puts + Which::slots * sizeof(std::uint32_t);
  static constexpr std::size_t bytes =
      round_up(gets + Which::slots * sizeof(std::uint32_t), channel_alignment);
};

template <class List>
struct ChannelRegion;

template <class... Listed>
struct ChannelRegion<Channels<Listed...>> {
  template <class Which>
  static constexpr std::size_t times_listed = (0U + ... + (std::same_as<Which, Listed> ? 1U : 0U));
  static constexpr std::size_t bytes = (std::size_t{0} + ... + ChannelLayout<Listed>::bytes);

  static_assert(((times_listed<Listed> == 1) && ...),
                "perch: Channels lists each channel once; derive a struct for each of two that are alike");
  static_assert(bytes <= max_channel_bytes, "perch: a kernel's channels take at most 256 KiB for each block");

  template <class Which>
  static constexpr std::size_t offset_of() {
    std::size_t offset = 0;
    static_cast<void>(
        ((std::same_as<Which, Listed> || (offset += ChannelLayout<Listed>::bytes, false)) || ...));
    return offset;
  }
};

}  // namespace perch::detail::wire
