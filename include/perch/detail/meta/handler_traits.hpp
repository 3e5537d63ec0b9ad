// Reads a handler's message and reply types at compile time, rejects mistaken ones, and makes its
// KernelDescriptor.
#pragma once

#include <tuple>
#include <variant>

#include "perch/detail/meta/declarations.hpp"
#include "perch/detail/meta/message_traits.hpp"
#include "perch/detail/meta/work_types.hpp"

namespace perch::detail {

// The handler object is const at the scopes where several handlers run at once.
template <class Handler>
using StateOf = std::conditional_t<handles_in_order(scope_of<Handler>()), Handler, const Handler>;

// The scheduler answers a JobCall itself.
template <class Handler, class Message>
concept Handles = (Scheduled<Handler> && is_job_type<Message>) ||
                  requires(StateOf<Handler>& state, Context<Handler>& context, const Message& message) {
                    state(context, message);
                  };

// What `forward` returns in place of a reply. It converts to exactly that type, and nobody reads the value.
template <class Reply>
struct Deferred {
  template <std::same_as<Reply> Same>
  constexpr operator Same() const {  // NOLINT(google-explicit-constructor)
    return std::bit_cast<Reply>(std::array<std::byte, sizeof(Reply)>{});
  }
};

// The reply of a handler with this return type, which is a Deferred if `auto` was deduced from `forward`.
template <class Returned>
struct ReplyFor : std::type_identity<Returned> {};
template <class Reply>
struct ReplyFor<Deferred<Reply>> : std::type_identity<Reply> {};

template <class Handler, class Message>
struct ReplyTo : std::type_identity<void> {};
template <class Handler, class Message>
  requires Handles<Handler, Message>
struct ReplyTo<Handler, Message> : ReplyFor<std::remove_cvref_t<decltype(std::declval<StateOf<Handler>&>()(
                                       std::declval<Context<Handler>&>(), std::declval<const Message&>()))>> {
};

template <Scheduled Handler, class Payload, class Result>
struct ReplyTo<Handler, JobCall<Payload, Result>> : std::type_identity<void> {};

// Collects the distinct non-void types of a pack. The result is void, the only such type, or a variant.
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

template <class Handler>
struct AcceptsOf {
  static_assert(sizeof(Handler) == 0, "perch: a handler declares `using Accepts = perch::Messages<...>;`");
};
template <class Handler>
  requires requires { typename Handler::Accepts; }
struct AcceptsOf<Handler> : std::type_identity<typename Handler::Accepts> {};

// A message type is numbered by its position in Accepts. This returns the number of exactly this type, or
// `wire::max_types` if it is not accepted.
template <class T, class... Types>
constexpr std::uint32_t number_in(Messages<Types...> /*accepts*/) {
  std::uint32_t number = 0;
  return ((std::same_as<T, Types> || (++number, false)) || ...) ? number : wire::max_types;
}

template <class Accepts>
inline constexpr bool lists_server_call = false;
template <class... Types>
inline constexpr bool lists_server_call<Messages<Types...>> = (is_server_call<Types> || ...);

template <class Handler>
concept TakesServerCalls = lists_server_call<typename Handler::Accepts>;

// What the host gets for a message: the handler's result, or what a ServerCall declares.
template <class Handler, class Message>
struct AnswerTo : std::type_identity<Owned<typename ReplyTo<Handler, Message>::type>> {};
template <class Handler, class Message, class Reply>
struct AnswerTo<Handler, ServerCall<Message, Reply>> : std::type_identity<Reply> {};

// Whether the host's message for a ServerCall stands for no other accepted type.
template <class T, class... Types>
inline constexpr bool is_unambiguous = true;
template <class Message, class Reply, class... Types>
inline constexpr bool is_unambiguous<ServerCall<Message, Reply>, Types...> =
    (0 + ... + (sends_as<Message, Types> ? 1 : 0)) == 1;

// A set of message types is a mask with a bit for each. This is hidden, because two modules may have
// different handlers of the same name.
template <class Handler, class Accepts = typename AcceptsOf<Handler>::type>
struct [[gnu::visibility("hidden")]] HandlerTraits;

template <class Handler, class... Types>
struct [[gnu::visibility("hidden")]] HandlerTraits<Handler, Messages<Types...>> {
  static constexpr std::size_t count = sizeof...(Types);

  static_assert(count >= 1 && count <= wire::max_types, "perch: a handler accepts 1 to 64 message types");
  static_assert(std::is_trivially_copyable_v<Handler>,
                "perch: a handler is copied to the device, so it must be trivially copyable");
  static_assert(alignof(Handler) <= wire::max_alignment, "perch: a handler is aligned to at most 16 bytes");
  static_assert((!is_writable_span<Types> && ...), "perch: accept a span as std::span<const T>");
  static_assert(((!is_job_request<Types> || Handles<Handler, Types>) && ...),
                "perch: a handler accepts a perch::JobCall, and the host calls that with a JobRequest");
  static_assert((Handles<Handler, Types> && ...),
                "perch: each accepted type needs an operator()(perch::Context<Handler>&, const Type&), which "
                "must be const at thread and warp scope");
  static_assert(((!is_server_call<Types> || std::is_void_v<typename ReplyTo<Handler, Types>::type>) && ...),
                "perch: the handler of a ServerCall returns void, and answers through the responder");
  static_assert((is_unambiguous<Types, Types...> && ...),
                "perch: no other accepted type, or ServerCall, has the same message as a ServerCall");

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
      Signature{MessageTraits<Types>::info, MessageTraits<typename ReplyTo<Handler, Types>::type>::info}...};
  static constexpr std::array<TypeIds, count> type_ids{
      TypeIds{&type_id<Types>, &type_id<typename ReplyTo<Handler, Types>::type>}...};
  static constexpr std::array<wire::CallShape, count> call_shapes{call_shape_of<Types>...};
  static constexpr bool has_k2k = HasK2k<Handler>;
  static constexpr std::uint32_t max_sends = greatest(sends_of<Handler, Types>()...);

  static_assert(max_sends <= wire::max_sends, "perch: max_sends is at most 1,024");

  static constexpr std::uint64_t mask_of(const std::array<bool, count>& is_member) {
    std::uint64_t types = 0;
    for (std::size_t type = 0; type < count; ++type) types |= std::uint64_t{is_member[type]} << type;
    return types;
  }
  static constexpr bool is_among(std::uint64_t types, std::uint32_t type) {
    return type < wire::max_types && (types >> type & 1U) != 0;
  }
  static constexpr std::uint64_t types_that_send() { return mask_of({(sends_of<Handler, Types>() > 0)...}); }
  static constexpr std::uint64_t types_that_reply() {
    return mask_of({!std::is_void_v<typename ReplyTo<Handler, Types>::type>...});
  }

  template <class T>
  static constexpr std::uint32_t find() {
    return number_in<T>(Messages<Types...>());
  }

  // Returns the type that an argument is sent as. An exact match wins over a span, so a std::array can be
  // either.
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

template <class Handler, class... Types>
constexpr void check_scheduled_replies(Messages<Types...> /*accepts*/) {
  static_assert(((!IsWorkItem<Types> || std::is_void_v<typename ReplyTo<Handler, Types>::type>) && ...),
                "perch: a scheduled handler returns nothing for a WorkItem");
  static_assert(
      (MessageTraits<typename ReplyTo<Handler, Types>::type>::info.fits(wire::max_scheduled_reply_bytes) &&
       ...),
      "perch: a scheduled kernel's reply is a value of at most 64 bytes");
}

template <class Handler>
KernelDescriptor descriptor_of() {
  using Traits = HandlerTraits<Handler>;
  KernelDescriptor descriptor{&ResidentEntry<Handler>::get(),
                              Traits::signatures,
                              Traits::scope,
                              sizeof(Handler),
                              Traits::type_ids,
                              Traits::has_k2k,
                              Traits::max_sends};
  if constexpr (TakesServerCalls<Handler>) descriptor.call_shapes = Traits::call_shapes;
  // The argument depends on the handler, so that the probe is looked up only if it is used.
  if constexpr (Traced<Handler>) descriptor.clock_probe = &ClockProbe<int{!Traced<Handler>}>::launch;
  if constexpr (Scheduled<Handler>) {
    static_assert(!Traced<Handler>, "perch: a scheduled handler cannot be traced");
    static_assert(max_spawns_of<Handler>() <= wire::max_spawns,
                  "perch: max_spawns is at most 16; spawn a range");
    static_assert(Traits::scope != Scope::Grid, "perch: a scheduled handler has thread, warp or block scope");
    static_assert(
        Traits::scope != Scope::Serial,
        "perch: the scheduler runs items at once and in any order, so a scheduled handler cannot have "
        "serial scope");
    check_scheduled_replies<Handler>(typename Handler::Accepts());
    static_assert(
        Traits::max_sends == 0 || std::popcount(Traits::types_that_send()) == int{Traits::count},
        "perch: a scheduled handler's types share its queue and its credit, so it cannot have NoSends");
    descriptor.entry_bytes = WorkTypes<Handler>::entry_bytes;
    descriptor.payload_bytes = WorkTypes<Handler>::payload_bytes;
    descriptor.has_jobs = WorkTypes<Handler>::has_jobs;
    descriptor.has_joins = HasJoins<Handler>;
    descriptor.work_order = work_order_of<Handler>();
    if constexpr (HasKeys<Handler>) {
      static_assert(has_keys_for<Handler>(typename Handler::Accepts()),
                    "perch: WorkOrder::LowestKeyFirst needs a static key_of(const Payload&) for each item "
                    "type, and all return the same type of number");
    }
    static_assert(!HasTraits<Handler> || TraitsOf<Handler>::has(WorkOrder{}) ||
                      std::is_void_v<typename KeyOf<Handler>::type>,
                  "perch: key_of has no effect without perch::WorkOrder::LowestKeyFirst in PERCH_TRAITS");
    descriptor.max_spawns = max_spawns_of<Handler>();
    descriptor.tracks_spawn_status = HasTraits<Handler>;
  }
  return descriptor;
}

}  // namespace perch::detail
