// The types with which a cooperative grid declares its channels. Host-only code can include this,
// and device code includes perch/device/channel_context.hpp.
#pragma once

#include <cstdint>

#include "perch/handler.hpp"

namespace perch {

/// Gives each block of a cooperative grid `Slots` slots for values of type `T`. Any thread can put a value in
/// a slot of any block, and a thread of that block can wait for it, with no grid barrier between them.
///
/// A channel is named by its type: `using Halo = perch::Channel<float, 192>;`. To have two that are alike,
/// derive a struct for each. `T` is trivially copyable and has at most 128 bytes. With
/// `Ordering::ReleaseAcquire`, the reader of a value also sees the writer's earlier stores.
template <class T, std::uint32_t Slots, Ordering Order = Ordering::MessageOnly>
struct Channel {
  using value_type = T;                          ///< The type that a slot holds.
  static constexpr std::uint32_t slots = Slots;  ///< The number of slots in each block.
  static constexpr Ordering ordering = Order;    ///< What a value orders besides itself.
};

/// The channels of a cooperative kernel or of a handler of grid scope:
/// `PERCH_TRAITS(perch::Channels<Halo, Sums>{});`. Together they take at most 256 KiB for each block.
template <class... Listed>
struct Channels {};

template <class Kernel>
class ChannelContext;

}  // namespace perch
