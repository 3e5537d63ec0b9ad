// Declares ChannelContext, which adds channels to a GridContext, and the two ends of a channel's slot.
#pragma once

#include "perch/detail/kernel/grid/channel_memory.hpp"
#include "perch/detail/kernel/grid/channel_slot.hpp"

namespace perch {

/// Puts values in one slot. A slot has one writer at a time, which belongs to one thread. The next writer
/// goes on where the last one stopped, provided that it is made by the same thread or after a barrier. It can
/// be moved but not copied.
template <class Which>
class ChannelWriter {
 public:
  /// Makes a writer that has no slot, for a thread that has nothing to put.
  ChannelWriter() = default;

  /// Whether it has a slot.
  [[nodiscard]] PERCH_DEVICE explicit operator bool() const { return slot_.is_connected(); }
  /// Puts the slot's next value, and does not wait. A slot holds two values, so the one before last must have
  /// been read. Without a slot, this does nothing.
  PERCH_DEVICE void put(const typename Which::value_type& value) { slot_.put(value); }

 private:
  template <class>
  friend class ChannelContext;

  PERCH_DEVICE ChannelWriter(std::byte* channel, std::uint32_t slot)
      : slot_(channel, slot, detail::wire::ChannelLayout<Which>::puts) {}

  detail::ChannelSlot<Which> slot_;
};

/// Gets the values of one slot, each once and in order. A slot has one reader at a time, which belongs to one
/// thread. The next reader goes on where the last one stopped, as the next writer does. It can be moved but
/// not copied.
template <class Which>
class ChannelReader {
 public:
  /// Makes a reader that has no slot, for a thread that has nothing to get.
  ChannelReader() = default;

  /// Whether it has a slot.
  [[nodiscard]] PERCH_DEVICE explicit operator bool() const { return slot_.is_connected(); }
  /// Waits for the slot's next value. On AMD the whole warp waits, so the value must not depend on anything
  /// that another lane has yet to do. Without a slot, this returns a value whose bytes are zero.
  PERCH_DEVICE typename Which::value_type get() { return slot_.get(); }

 private:
  template <class>
  friend class ChannelContext;

  PERCH_DEVICE ChannelReader(std::byte* channel, std::uint32_t slot)
      : slot_(channel, slot, detail::wire::ChannelLayout<Which>::gets) {}

  detail::ChannelSlot<Which> slot_;
};

/// The argument of a cooperative kernel that lists `Channels` in its `PERCH_TRAITS`, and a GridContext. At
/// grid scope a handler's Context is one. Slots start empty in each cooperative launch. In a message-driven
/// kernel they keep their values from one message and one lease to the next.
template <class Kernel>
class ChannelContext : public GridContext {
 public:
  /// @cond
  using GridContext::GridContext;
  /// @endcond

  /// Returns a writer for a slot of the block whose `block_rank` is `block`, which may be this one. Making it
  /// reads memory, so keep it outside a loop. A block or a slot that does not exist is a fault.
  template <class Which>
  [[nodiscard]] PERCH_DEVICE ChannelWriter<Which> writer(std::uint64_t block, std::uint32_t slot) const {
    if (block >= grid_size()) detail::backend::trap_in_channel<Which>("there is no block ", block);
    return {channel_in<Which>(block), slot};
  }

  /// Returns a reader for a slot of this block, likewise.
  template <class Which>
  [[nodiscard]] PERCH_DEVICE ChannelReader<Which> reader(std::uint32_t slot) const {
    return {channel_in<Which>(block_rank()), slot};
  }

 private:
  template <class Which>
  [[nodiscard]] PERCH_DEVICE std::byte* channel_in(std::uint64_t block) const {
    using Region = typename detail::ChannelMemory<Kernel>::Region;
    static_assert(
        Region::template times_listed<Which> > 0,
        "perch: this channel is not in the kernel's PERCH_TRAITS; list it in perch::Channels<...>{}");
    constexpr std::size_t offset = Region::template offset_of<Which>();
    return detail::ChannelMemory<Kernel>(*this).region_of(block) + offset;
  }
};

}  // namespace perch
