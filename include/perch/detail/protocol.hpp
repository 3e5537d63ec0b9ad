// Reads a handler's declarations at compile time, refuses mistaken ones, and sums them up for the library.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <ranges>
#include <span>
#include <tuple>
#include <type_traits>
#include <variant>
#include <vector>

#include "perch/detail/entry.hpp"
#include "perch/detail/link.hpp"
#include "perch/detail/type_name.hpp"
#include "perch/detail/wire.hpp"
#include "perch/detail/work.hpp"
#include "perch/error.hpp"
#include "perch/handler.hpp"

namespace perch::detail {

// A message or reply type, as the untyped library sees it.
struct Shape {
  std::uint32_t bytes = 0;  // Of the value, or of one element of a run. Zero for void.
  bool is_run = false;

  [[nodiscard]] constexpr bool fits(std::uint32_t limit) const { return !is_run && bytes <= limit; }
};

struct Signature {
  Shape message, reply;
};

template <class T>
T from_bytes(std::span<const std::byte> bytes) {
  std::array<std::byte, sizeof(T)> copy;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::memcpy(copy.data(), bytes.data(), sizeof(T));
  return std::bit_cast<T>(copy);
}

// How values of a type travel. `Owned` is the form in which the host keeps one.
template <class T>
struct Cargo {
  static_assert(std::is_trivially_copyable_v<T>, "perch: messages and replies must be trivially copyable");
  static_assert(!std::is_array_v<T>, "perch: use std::array, not a built-in array, for a message");
  static_assert(sizeof(T) <= wire::max_message_bytes, "perch: a message or reply is at most 64 KiB");
  static_assert(alignof(T) <= wire::max_alignment,
                "perch: a message or reply is aligned to at most 16 bytes");

  using Owned = T;
  using Element = T;
  static constexpr Shape shape{sizeof(T), false};

  static T own(std::span<const std::byte> bytes) { return from_bytes<T>(bytes); }
};

template <class T>
struct Cargo<std::span<T>> {
  using Element = typename Cargo<std::remove_const_t<T>>::Element;
  using Owned = std::vector<Element>;
  static constexpr Shape shape{sizeof(T), true};

  static std::span<const T> view(std::span<const std::byte> bytes) {
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
  static Owned own(std::span<const std::byte> bytes) { return {view(bytes).begin(), view(bytes).end()}; }
};

template <>
struct Cargo<void> {
  using Owned = void;
  static constexpr Shape shape{};

  static Nothing own(std::span<const std::byte> /*bytes*/) { return {}; }
};

template <class T>
using Owned = typename Cargo<T>::Owned;

// The distinct types of a pack other than void: none gives void, one gives itself, and more give a variant.
template <class Found, class... Rest>
struct OneOf;
template <>
struct OneOf<std::tuple<>> : std::type_identity<void> {};
template <class Only>
struct OneOf<std::tuple<Only>> : std::type_identity<Only> {};
template <class... Found>
struct OneOf<std::tuple<Found...>> : std::type_identity<std::variant<Found...>> {};
template <class... Found, class Next, class... Rest>
struct OneOf<std::tuple<Found...>, Next, Rest...>
    : std::conditional_t<std::is_void_v<Next> || (std::same_as<Next, Found> || ...),
                         OneOf<std::tuple<Found...>, Rest...>, OneOf<std::tuple<Found..., Next>, Rest...>> {};

// A grid's first block relays each message to the rest, which is quicker from a copy on chip.
constexpr std::uint32_t longest_staged_message(Scope scope) {
  return scope == Scope::Grid ? 4 * wire::max_staged_bytes : wire::max_staged_bytes;
}

template <class Handler>
constexpr Scope scope_of() {
  if constexpr (requires { Handler::scope; })
    return Handler::scope;
  else
    return Scope::Block;
}

template <class Handler>
constexpr Ordering ordering_of() {
  if constexpr (requires { Handler::ordering; })
    return Handler::ordering;
  else
    return Ordering::ReleaseAcquire;
}

template <class Handler>
concept HasK2k = requires { Handler::max_sends; };

template <class Handler>
concept Scheduled = requires { Handler::max_spawns; };

template <class Accepts>
struct PayloadOf {
  static_assert(sizeof(Accepts) == 0,
                "perch: a handler that declares max_spawns accepts just one type, a perch::WorkItem");
};
template <class Payload>
struct PayloadOf<Messages<WorkItem<Payload>>> : std::type_identity<Payload> {
  static_assert(sizeof(Payload) <= wire::max_payload_bytes,
                "perch: a work item's payload is at most 128 bytes");
  // The index and the count follow the payload.
  static constexpr auto entry_bytes = static_cast<std::uint32_t>(
      wire::round_up(sizeof(Payload), sizeof(std::uint32_t)) + 2 * sizeof(std::uint32_t));
};

template <class T, class List>
inline constexpr bool is_listed = false;
template <class T, class... Types>
inline constexpr bool is_listed<T, Messages<Types...>> = (std::same_as<T, Types> || ...);

// How many messages the handler of this type may send to kernels.
template <class Handler, class Message>
constexpr std::uint32_t sends_of() {
  if constexpr (requires { typename Handler::NoSends; }) {
    if (is_listed<Message, typename Handler::NoSends>) return 0;
  }
  if constexpr (HasK2k<Handler>)
    return Handler::max_sends;
  else
    return 0;
}

// The handler object as its operator() gets it.
template <class Handler>
using StateOf = std::conditional_t<scope_of<Handler>() >= Scope::Block, Handler, const Handler>;

template <class Handler, class Message>
concept Handles = requires(StateOf<Handler>& state, Context<Handler>& context, const Message& message) {
  state(context, message);
};

template <class Handler, class Message>
struct ReplyTo : std::type_identity<void> {};
template <class Handler, class Message>
  requires Handles<Handler, Message>
struct ReplyTo<Handler, Message> : std::remove_cvref<decltype(std::declval<StateOf<Handler>&>()(
                                       std::declval<Context<Handler>&>(), std::declval<const Message&>()))> {
};

// Whether an argument of `send` is a message of this type: the type itself, or a range for a run.
template <class Argument, class Message>
inline constexpr bool sends_as = std::same_as<Argument, Message>;
template <std::ranges::contiguous_range Argument, class T>
inline constexpr bool sends_as<Argument, std::span<const T>> =
    std::same_as<std::ranges::range_value_t<Argument>, T>;

template <class Message>
inline constexpr bool is_writable_run = false;
template <class T>
inline constexpr bool is_writable_run<std::span<T>> = !std::is_const_v<T>;

// The sizes that follow from a list of signatures. The kernel has them at compile time, the library at run
// time.
struct Extents {
  std::uint32_t message_bytes = 0;       // Of the largest message type; a run counts as one element.
  std::uint32_t reply_bytes = 0;         // The same for replies.
  std::uint32_t staged_reply_bytes = 0;  // Of the largest reply that passes through shared memory.
  std::uint32_t doorbell_words = 1;      // In the packet that carries a message.
  std::uint32_t tail_words = 0;          // The rest of it, if it is a long one.
  std::uint32_t receipt_words = 1;       // In the packet that answers a call.
  std::uint32_t letter_bytes = 0;        // Of the largest message that always fits a letter's packet.
  bool accepts_run = false;
  bool returns_run = false;
  bool has_parcels = false;  // Some reply does not fit a receipt.

  constexpr explicit Extents(std::span<const Signature> signatures, Scope scope = Scope::Block) {
    const auto grow = [](std::uint32_t& most, std::uint32_t value) { most = std::max(most, value); };
    for (const auto& [message, reply] : signatures) {
      grow(message_bytes, message.bytes);
      grow(reply_bytes, reply.bytes);
      accepts_run |= message.is_run;
      returns_run |= reply.is_run;
      if (message.is_run) grow(doorbell_words, wire::max_packet_words);
      if (message.fits(wire::max_packet_bytes)) grow(doorbell_words, wire::packet_words(message.bytes));
      if (message.fits(wire::max_letter_bytes)) grow(letter_bytes, message.bytes);
      if (reply.fits(wire::max_packet_bytes)) grow(receipt_words, wire::packet_words(reply.bytes));
      if (reply.fits(wire::max_staged_bytes)) grow(staged_reply_bytes, reply.bytes);
      has_parcels |= !reply.fits(wire::max_packet_bytes);
    }
    if (scope == Scope::Grid && all_fit_a_long_packet() && message_bytes > wire::max_packet_bytes) {
      doorbell_words = wire::max_packet_words;
      tail_words = std::max(wire::packet_words(message_bytes) - doorbell_words, 1U);
    }
  }

  [[nodiscard]] constexpr bool all_fit_a_long_packet() const {
    return !accepts_run && message_bytes <= wire::max_long_packet_bytes;
  }
};

// Stands for a type at run time: by its address in this process, and by its name between ranks.
struct TypeTag {
  std::string_view name;
};
template <class T>
inline constexpr TypeTag type_tag{type_name<T>()};

struct Tags {
  const TypeTag* message;
  const TypeTag* reply;
};

template <class Handler>
struct AcceptsOf {
  static_assert(sizeof(Handler) == 0, "perch: a handler declares `using Accepts = perch::Messages<...>;`");
};
template <class Handler>
  requires requires { typename Handler::Accepts; }
struct AcceptsOf<Handler> : std::type_identity<typename Handler::Accepts> {};

template <class Handler, class Accepts = typename AcceptsOf<Handler>::type>
struct Protocol;

template <class Handler, class... Types>
struct Protocol<Handler, Messages<Types...>> {
  static constexpr std::size_t count = sizeof...(Types);

  static_assert(count >= 1 && count <= wire::max_types, "perch: a handler accepts 1 to 64 message types");
  static_assert(std::is_trivially_copyable_v<Handler>,
                "perch: a handler is copied to the device, so it must be trivially copyable");
  static_assert(alignof(Handler) <= wire::max_alignment, "perch: a handler is aligned to at most 16 bytes");
  static_assert((!is_writable_run<Types> && ...), "perch: accept a run as std::span<const T>");
  static_assert((Handles<Handler, Types> && ...),
                "perch: each accepted type needs an operator()(perch::Context<Handler>&, const Type&), which "
                "must be const at thread and warp scope");

  template <std::size_t Index>
  using Message = std::tuple_element_t<Index, std::tuple<Types...>>;
  template <std::size_t Index>
  using Reply = typename ReplyTo<Handler, Message<Index>>::type;

  using AnyMessage = typename OneOf<std::tuple<>, Owned<Types>...>::type;
  using AnyReply = typename OneOf<std::tuple<>, Owned<typename ReplyTo<Handler, Types>::type>...>::type;

  template <class T>
  static constexpr bool returns_value = (std::same_as<T, typename ReplyTo<Handler, Types>::type> || ...);

  static constexpr Scope scope = scope_of<Handler>();
  static constexpr Ordering ordering = ordering_of<Handler>();
  static constexpr std::array<Signature, count> signatures{
      Signature{Cargo<Types>::shape, Cargo<typename ReplyTo<Handler, Types>::type>::shape}...};
  static constexpr Extents extents{signatures, scope};

  static constexpr std::array<Tags, count> tags{
      Tags{&type_tag<Types>, &type_tag<typename ReplyTo<Handler, Types>::type>}...};
  static constexpr bool has_k2k = HasK2k<Handler>;
  static constexpr std::uint32_t max_sends = std::max({sends_of<Handler, Types>()...});

  static_assert(!has_k2k || scope != Scope::Grid, "perch: a handler of grid scope cannot have K2K");
  static_assert(max_sends <= 1024, "perch: max_sends is at most 1,024");

  // A bit for each message type whose handler may send, and for each that may not fit a letter's packet.
  static constexpr std::uint64_t types_where_sends() {
    return bits_of({(sends_of<Handler, Types>() > 0)...});
  }
  static constexpr std::uint64_t parcel_types() {
    return bits_of({!Cargo<Types>::shape.fits(wire::max_letter_bytes)...});
  }
  static constexpr bool is_among(std::uint64_t types, std::uint32_t type) {
    return type < wire::max_types && (types >> type & 1U) != 0;
  }
  static constexpr std::uint64_t bits_of(const std::array<bool, count>& truths) {
    std::uint64_t types = 0;
    for (std::size_t type = 0; type < count; ++type) types |= std::uint64_t{truths[type]} << type;
    return types;
  }

  // The number of exactly this type, or `wire::max_types`.
  template <class T>
  static constexpr std::uint32_t find() {
    return static_cast<std::uint32_t>(std::countr_zero(bits_of({std::same_as<T, Types>...})));
  }

  // A bit for each message type whose reply passes through shared memory.
  static constexpr std::uint64_t staged_reply_types() {
    constexpr auto is_staged = [](Shape reply) {
      return reply.bytes > 0 && reply.fits(wire::max_staged_bytes);
    };
    return bits_of({is_staged(Cargo<typename ReplyTo<Handler, Types>::type>::shape)...});
  }

  // The type that an argument is sent as. An exact match wins over a run, so std::array can be either.
  template <class Argument>
  static constexpr std::uint32_t index_of() {
    static_assert((sends_as<Argument, Types> || ...),
                  "perch: this type is not in the handler's Accepts, and messages are never converted");
    constexpr bool exact = (std::same_as<Argument, Types> || ...);
    constexpr std::array matches{(exact ? std::same_as<Argument, Types> : sends_as<Argument, Types>)...};
    std::uint32_t index = 0;
    while (index + 1 < count && !matches[index]) ++index;
    return index;
  }

  // Calls `visitor` with the type's number as a std::integral_constant.
  template <std::size_t Index = 0, class Visitor>
  static decltype(auto) visit(std::uint32_t type, const Visitor& visitor) {
    if constexpr (Index + 1 < count) {
      if (type != Index) return visit<Index + 1>(type, visitor);
    }
    return visitor(std::integral_constant<std::size_t, Index>{});
  }
};

}  // namespace perch::detail
