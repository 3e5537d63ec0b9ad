// One end of a channel's slot: writes or polls the packet of the next value, and counts the values.
// protocol/channel.hpp has the invariants.
#pragma once

#include <array>
#include <utility>

#include "perch/detail/kernel/thread_group.hpp"
#include "perch/detail/protocol/channel.hpp"
#include "perch/device/atomic.hpp"

namespace perch::detail {

template <class Which>
class ChannelSlot {
  using Layout = wire::ChannelLayout<Which>;
  using Packet = typename Layout::Packet;
  using Value = typename Which::value_type;
  // nvcc would assemble a value from an array of bytes one by one.
  using Part = std::conditional_t<sizeof(Value) % 4 == 0, std::uint32_t, std::byte>;
  using Parts = std::array<Part, sizeof(Value) / sizeof(Part)>;  // NOLINT(bugprone-sizeof-expression)
  using Count = AtomicRef<std::uint32_t>;

  static constexpr bool is_ordered = Which::ordering == Ordering::ReleaseAcquire;

 public:
  // A slot that is not connected ignores a put, and gives zeros to a get.
  ChannelSlot() = default;
  // `channel` is the channel's part of the reading block's region, and `counts` is `puts` or `gets`.
  PERCH_DEVICE ChannelSlot(std::byte* channel, std::uint32_t slot, std::size_t counts) : slot_(slot) {
    if (slot >= Which::slots) backend::trap_in_channel<Which>("there is no slot ", slot);
    packets_ = channel + slot * Packet::stride;
    count_ = as<std::uint32_t>(channel + counts) + slot;
    next_ = Count(*count_).load();
  }

  // A copy would have its own count, and so repeat values.
  ChannelSlot(const ChannelSlot&) = delete;
  ChannelSlot& operator=(const ChannelSlot&) = delete;
  PERCH_DEVICE ChannelSlot(ChannelSlot&& other) noexcept { *this = std::move(other); }
  PERCH_DEVICE ChannelSlot& operator=(ChannelSlot&& other) noexcept {
    packets_ = std::exchange(other.packets_, nullptr);
    count_ = other.count_;
    next_ = other.next_;
    slot_ = other.slot_;
    return *this;
  }
  ~ChannelSlot() = default;

  [[nodiscard]] PERCH_DEVICE bool is_connected() const { return packets_ != nullptr; }

  PERCH_DEVICE void put(const Value& value) {
    if (!is_connected()) return;
    if constexpr (backend::checks_channels) {
      if (next_ - Count(count_[Which::slots]).load() >= 2)
        backend::trap_in_channel<Which>("it overwrites a value that has not been read, in slot ", slot_);
    }
    if constexpr (is_ordered) fence(std::memory_order::release);
    const std::uint32_t flag = wire::channel_flag(next_);
    Data data{};
    __builtin_memcpy(&data, static_cast<const void*>(&value), sizeof(Value));
    if constexpr (Packet::is_one_word) {
      AtomicRef(*as<std::uint64_t>(packet())).store(wire::flagged(data, flag));
    } else {
      for (std::size_t at = 0; at < Packet::pairs; ++at)
        backend::store_pair(as<WordPair>(packet()) + at, data[at].pair(flag));
    }
    advance("there are two writers at once of slot ");
  }

  [[nodiscard]] PERCH_DEVICE Value get() {
    Data data{};
    backend::reconverge();
    if (is_connected()) {
      backend::poll_channel<Which>(slot_, [&] { return poll(data); });
      if constexpr (is_ordered) fence(std::memory_order::acquire);
      advance("there are two readers at once of slot ");
    }
    Parts parts{};
    __builtin_memcpy(&parts, &data, sizeof parts);
    return std::bit_cast<Value>(parts);
  }

 private:
  using Data =
      std::conditional_t<Packet::is_one_word, std::uint64_t, std::array<wire::Payload12, Packet::pairs>>;

  [[nodiscard]] PERCH_DEVICE std::byte* packet() const { return packets_ + next_ % 2 * Layout::array_bytes; }

  // All the loads of one poll are in flight together.
  [[nodiscard]] PERCH_DEVICE bool poll(Data& data) const {
    const std::uint32_t flag = wire::channel_flag(next_);
    std::uint64_t first = 0;
    bool has_arrived = true;
    if constexpr (Packet::is_one_word) {
      data = first = AtomicRef(*as<std::uint64_t>(packet())).load();
      has_arrived = wire::flag_of(first) == flag;
    } else {
      std::array<WordPair, Packet::pairs> pairs{};
      for (std::size_t at = 0; at < Packet::pairs; ++at)
        pairs[at] = backend::load_pair(as<WordPair>(packet()) + at);
      for (std::size_t at = 0; at < Packet::pairs; ++at) {
        data[at] = wire::Payload12::in(pairs[at]);
        has_arrived &= wire::Payload12::has_flag(pairs[at], flag);
      }
      first = pairs[0].low;
    }
    if (!has_arrived && wire::is_later_flag(static_cast<std::uint32_t>(wire::flag_of(first)), flag))
      backend::trap_in_channel<Which>("the value that it waits for has been overwritten, in slot ", slot_);
    return has_arrived;
  }

  PERCH_DEVICE void advance(const char* conflict) {
    const std::uint32_t done = next_++;
    if constexpr (!backend::checks_channels)
      Count(*count_).store(next_);
    else if (Count(*count_).fetch_add(1) != done)
      backend::trap_in_channel<Which>(conflict, slot_);
  }

  std::byte* packets_ = nullptr;
  std::uint32_t* count_ = nullptr;
  std::uint32_t next_ = 0;  // The number of the next value.
  std::uint32_t slot_ = 0;  // Only diagnoses use this.
};

}  // namespace perch::detail
