// Declares Address, the destination of a message from one kernel to another.
#pragma once

#include <bit>
#include <cstdint>

#include "perch/error.hpp"

namespace perch {

namespace detail {

// Identifies a kernel or a topic in a block's routing table, and the type of the message to send there.
struct alignas(8) DestinationId {
  static constexpr std::uint16_t any_block = 0xffff;

  std::uint32_t generation = 0;  // This is unique in the process, and never zero.
  std::uint16_t block = any_block;
  std::uint8_t slot = 0;  // The index at which to look in the routing table.
  std::uint8_t type = 0;  // The message type's position in the receiver's Accepts.

  friend constexpr bool operator==(const DestinationId&, const DestinationId&) = default;
};

}  // namespace detail

/// The address of a kernel that takes a `Message` and returns a `Reply`, of one of its blocks, or of a topic.
/// It comes from a Router or from `Context::self`, and can be kept in a handler or sent in a message. Any
/// kernel that has a route there can use it. A default one leads nowhere, as does one whose kernel has been
/// terminated.
template <class Message, class Reply = void>
class Address {
 public:
  /// Makes an address that leads nowhere. A send to it gets `Status::NoRoute`.
  constexpr Address() : Address(detail::DestinationId{}) {}
  /// @cond
  constexpr explicit Address(detail::DestinationId name) : bits_(std::bit_cast<std::uint64_t>(name)) {}
  /// @endcond

  /// Returns the address of one block of the same kernel. Without this, each sending block distributes its
  /// messages round-robin over that kernel's blocks.
  [[nodiscard]] constexpr Address block(std::uint64_t index) const {
    constexpr std::uint16_t none = detail::DestinationId::any_block - 1;
    detail::DestinationId changed = name_of(*this);
    changed.block = index < none ? static_cast<std::uint16_t>(index) : none;
    return Address(changed);
  }

  /// Two addresses are equal if both name the same kernel or topic, and the same block or none.
  friend constexpr bool operator==(const Address&, const Address&) = default;
  /// @cond
  friend constexpr detail::DestinationId name_of(const Address& address) {
    return std::bit_cast<detail::DestinationId>(address.bits_);
  }
  /// @endcond

 private:
  // A kernel loads this in one instruction, whereas nvcc loads the fields of a struct one by one.
  std::uint64_t bits_;
};

/// A kernel that accepts this type gets it in place of the reply to a `Context::ask` that has failed. If the
/// kernel does not accept it, the failure counts in `Metrics::failed`.
struct Unanswered {
  Status status;               ///< `HandlerFailed`, `Terminated`, or why the request was not forwarded.
  std::uint32_t handler_code;  ///< What the handler passed to `Context::fail`.
};

}  // namespace perch
