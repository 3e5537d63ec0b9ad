// Checks that a type can be a message or a reply, and converts its bytes to the value that the host keeps.
#pragma once

#include <bit>
#include <concepts>
#include <cstring>
#include <vector>

#include "perch/detail/abi/descriptor.hpp"
#include "perch/detail/abi/limits.hpp"
#include "perch/detail/meta/type_name.hpp"
#include "perch/error.hpp"
#include "perch/server_call.hpp"

namespace perch::detail {

template <class T>
inline constexpr TypeId type_id{type_name<T>(), rtti_of<T>()};

template <class T>
T from_bytes(std::span<const std::byte> bytes) {
  std::array<std::byte, sizeof(T)> copy;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::memcpy(copy.data(), bytes.data(), sizeof(T));
  return std::bit_cast<T>(copy);
}

// `Owned` is the type in which the host keeps a value, and `own` makes one from the bytes in a queue.
template <class T>
struct MessageTraits {
  static_assert(std::is_trivially_copyable_v<T>, "perch: messages and replies must be trivially copyable");
  static_assert(!std::is_array_v<T>, "perch: use std::array, not a built-in array, for a message");
  static_assert(sizeof(T) <= wire::max_message_bytes, "perch: a message or reply is at most 64 KiB");
  static_assert(alignof(T) <= wire::max_alignment,
                "perch: a message or reply is aligned to at most 16 bytes");

  using Owned = T;
  using Element = T;
  static constexpr TypeInfo info{sizeof(T), false};

  static T own(std::span<const std::byte> bytes) { return from_bytes<T>(bytes); }
};

template <class T>
struct MessageTraits<std::span<T>> {
  using Element = typename MessageTraits<std::remove_const_t<T>>::Element;
  using Owned = std::vector<Element>;
  static constexpr TypeInfo info{sizeof(T), true};

  static std::span<const T> view(std::span<const std::byte> bytes) {
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
  static Owned own(std::span<const std::byte> bytes) { return {view(bytes).begin(), view(bytes).end()}; }
};

template <>
struct MessageTraits<void> {
  using Owned = void;
  static constexpr TypeInfo info{};

  static Nothing own(std::span<const std::byte> /*bytes*/) { return {}; }
};

template <class T>
using Owned = typename MessageTraits<T>::Owned;

// The MessageTraits of the type whose `Owned` is T.
template <class T>
struct OwnedTraits : MessageTraits<T> {};
template <class T>
struct OwnedTraits<std::vector<T>> : MessageTraits<std::span<const T>> {};

// Whether an argument of `send` is a message of this type. Any contiguous range of T is a span of T. Only
// the library makes a ServerCall, from the caller's message.
template <class Argument, class Message>
inline constexpr bool sends_as = std::same_as<Argument, Message>;
template <class Argument, class Message, class Reply>
inline constexpr bool sends_as<Argument, ServerCall<Message, Reply>> = std::same_as<Argument, Message>;
template <std::ranges::contiguous_range Argument, class T>
inline constexpr bool sends_as<Argument, std::span<const T>> =
    std::same_as<std::ranges::range_value_t<Argument>, T>;

template <class Message>
inline constexpr bool is_writable_span = false;
template <class T>
inline constexpr bool is_writable_span<std::span<T>> = !std::is_const_v<T>;

}  // namespace perch::detail
