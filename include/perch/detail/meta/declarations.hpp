// Reads the traits that a handler or an ordinary kernel declares, with PERCH_TRAITS or else as members, and
// rejects mistaken ones. Nothing here looks at operator(), so Context can use it before a return type has
// been deduced.
#pragma once

#include <concepts>
#include <type_traits>

#include "perch/channel.hpp"
#include "perch/detail/abi/limits.hpp"
#include "perch/handler.hpp"

namespace perch::detail {

// Whether T is an argument of a Messages or a NoSends.
template <class T, class List>
inline constexpr bool is_listed = false;
template <class T, template <class...> class List, class... Types>
inline constexpr bool is_listed<T, List<Types...>> = (std::same_as<T, Types> || ...);

// ---- PERCH_TRAITS ----

// Each kind of trait has a bit, and a value that is no trait has none.
constexpr unsigned kind_of(Scope scope) { return scope <= Scope::Serial ? 1U : 0U; }
constexpr unsigned kind_of(Ordering ordering) { return ordering <= Ordering::MessageOnly ? 2U : 0U; }
constexpr unsigned kind_of(MaxBlockSize) { return 4U; }
constexpr unsigned kind_of(MaxSends) { return 8U; }
constexpr unsigned kind_of(MaxSpawns) { return 16U; }
constexpr unsigned kind_of(Hook hook) {
  return hook == Hook::OnEnter ? 32U : hook == Hook::OnLeave ? 64U : 0U;
}
template <class... Types>
constexpr unsigned kind_of(NoSends<Types...>) {
  return 128U;
}
template <class... Listed>
constexpr unsigned kind_of(Channels<Listed...>) {
  return 256U;
}
constexpr unsigned kind_of(MinBlocksPerMultiprocessor) { return 512U; }
constexpr unsigned kind_of(Tracing tracing) { return tracing <= Tracing::On ? 1024U : 0U; }
constexpr unsigned kind_of(WorkOrder order) { return order <= WorkOrder::LowestKeyFirst ? 1U << 16U : 0U; }
constexpr unsigned kind_of(Joins) { return 1U << 17U; }
constexpr unsigned kind_of(auto) { return 0; }

template <class Trait, class Other>
constexpr void assign_if_same_type(Trait& trait, Other other) {
  if constexpr (std::same_as<Trait, Other>) trait = other;
}

// Whether a handler accepts every type that a trait names.
template <class Accepts, class Trait>
inline constexpr bool accepts_all = true;
template <class Accepts, class... Types>
inline constexpr bool accepts_all<Accepts, NoSends<Types...>> = (is_listed<Types, Accepts> && ...);

// The type of a trait. A template argument of class type is a const object. nvcc also puts it in parentheses
// for the host's compiler, which then sees a reference.
template <auto Trait>
using TypeOf = std::remove_cvref_t<decltype(Trait)>;

// Finds the Channels among the types of some traits.
template <class... Traits>
struct ChannelsAmong : std::type_identity<Channels<>> {};
template <class Other, class... Rest>
struct ChannelsAmong<Other, Rest...> : ChannelsAmong<Rest...> {};
template <class... Listed, class... Rest>
struct ChannelsAmong<Channels<Listed...>, Rest...> : std::type_identity<Channels<Listed...>> {};

template <auto... Listed>
struct TraitList {
  using ChannelList = typename ChannelsAmong<TypeOf<Listed>...>::type;
  static constexpr unsigned kinds = (0U | ... | detail::kind_of(Listed));

  static_assert(((detail::kind_of(Listed) != 0) && ...),
                "perch: a trait is a Scope, Ordering, MaxBlockSize, MinBlocksPerMultiprocessor, MaxSends, "
                "NoSends, MaxSpawns, WorkOrder, Joins, Channels, Hook or Tracing");
  static_assert(kinds == (0U + ... + detail::kind_of(Listed)),
                "perch: PERCH_TRAITS lists each trait only once");

  template <class Trait>
  static constexpr bool has(Trait trait) {
    return (kinds & detail::kind_of(trait)) != 0;
  }
  template <class Trait>
  static constexpr Trait value_or(Trait trait) {
    (detail::assign_if_same_type(trait, Listed), ...);
    return trait;
  }
  template <class Message>
  static constexpr bool sends_nothing_for = (is_listed<Message, TypeOf<Listed>> || ...);
  template <class Accepts>
  static constexpr bool names_only = (accepts_all<Accepts, TypeOf<Listed>> && ...);
};

// PERCH_TRAITS makes this a friend, so that it also sees private members.
struct TraitAccess {
  // These are constexpr, so that overload resolution also finds them in device code.
  template <class T>
  static constexpr typename T::PerchDetailTraits* list_in(int) {
    return nullptr;
  }
  template <class T>
  static constexpr void* list_in(long) {
    return nullptr;
  }

  template <class T>
  static constexpr bool has_trait_member() {
    return requires { T::scope; } || requires { T::ordering; } || requires { T::max_block_size; } ||
           requires { T::max_sends; } || requires { T::max_spawns; } || requires { typename T::NoSends; };
  }
  template <class T>
  static constexpr bool has_member_for(Hook hook) {
    return hook == Hook::OnEnter ? requires { &T::on_enter; } : requires { &T::on_leave; };
  }
};

template <class T>
using DeclaredList = std::remove_pointer_t<decltype(TraitAccess::list_in<T>(0))>;
template <class T>
concept HasTraits = !std::is_void_v<DeclaredList<T>>;
template <class T>
using TraitsOf = std::conditional_t<HasTraits<T>, DeclaredList<T>, TraitList<>>;

// ---- Each trait, in whichever form it is declared ----

template <class Handler>
constexpr Scope scope_of() {
  if constexpr (!HasTraits<Handler> && requires { Handler::scope; }) {
    static_assert(std::convertible_to<decltype(Handler::scope), Scope>,
                  "perch: a handler's member `scope` must be a perch::Scope");
    return Handler::scope;
  } else {
    return TraitsOf<Handler>::value_or(Scope::Block);
  }
}

template <class Handler>
constexpr Ordering ordering_of() {
  if constexpr (!HasTraits<Handler> && requires { Handler::ordering; }) {
    static_assert(std::convertible_to<decltype(Handler::ordering), Ordering>,
                  "perch: a handler's member `ordering` must be a perch::Ordering");
    return Handler::ordering;
  } else {
    return TraitsOf<Handler>::value_or(Ordering::ReleaseAcquire);
  }
}

// Returns the kernel's launch bound. By default any block size works.
template <class T>
constexpr unsigned launch_bound_of() {
  if constexpr (!HasTraits<T> && requires { T::max_block_size; })
    return T::max_block_size;
  else
    return static_cast<unsigned>(TraitsOf<T>::value_or(MaxBlockSize{1024}));
}

// Returns zero if the kernel does not ask for a number of blocks on each multiprocessor.
template <class T>
constexpr unsigned min_blocks_of() {
  return static_cast<unsigned>(TraitsOf<T>::value_or(MinBlocksPerMultiprocessor{0}));
}

template <class Handler>
concept HasK2k = TraitsOf<Handler>::has(MaxSends{}) || requires { Handler::max_sends; };

template <class Handler>
concept Scheduled = TraitsOf<Handler>::has(MaxSpawns{}) || requires { Handler::max_spawns; };

template <class Handler>
concept HasJoins = TraitsOf<Handler>::has(Joins{});

template <class Handler>
concept Traced = TraitsOf<Handler>::value_or(Tracing::Off) == Tracing::On;

template <class T>
using ChannelsOf = typename TraitsOf<T>::ChannelList;
template <class T>
concept HasChannels = TraitsOf<T>::has(Channels<>{});

template <class Handler>
constexpr std::uint32_t max_sends_of() {
  if constexpr (requires { Handler::max_sends; })
    return Handler::max_sends;
  else
    return static_cast<std::uint32_t>(TraitsOf<Handler>::value_or(MaxSends{0}));
}

template <class Handler>
constexpr std::uint32_t max_spawns_of() {
  if constexpr (requires { Handler::max_spawns; })
    return Handler::max_spawns;
  else
    return static_cast<std::uint32_t>(TraitsOf<Handler>::value_or(MaxSpawns{0}));
}

template <class Handler>
constexpr WorkOrder work_order_of() {
  return TraitsOf<Handler>::value_or(WorkOrder::NewestFirst);
}

template <class List>
inline constexpr bool is_messages = false;
template <class... Types>
inline constexpr bool is_messages<Messages<Types...>> = true;

template <class Handler>
concept HasNoSendsMember = is_messages<typename Handler::NoSends>;

// Returns how many K2K messages the handler may send while it handles one message of this type.
template <class Handler, class Message>
constexpr std::uint32_t sends_of() {
  if constexpr (HasNoSendsMember<Handler>) {
    if (is_listed<Message, typename Handler::NoSends>) return 0;
  }
  return TraitsOf<Handler>::template sends_nothing_for<Message> ? 0 : max_sends_of<Handler>();
}

template <class Handler>
using HookContext = std::conditional_t<scope_of<Handler>() == Scope::Grid, GridContext, LaunchContext>;
template <class Handler>
concept HasEnterHook = requires(Handler& state, HookContext<Handler>& context) { state.on_enter(context); };
template <class Handler>
concept HasLeaveHook = requires(Handler& state, HookContext<Handler>& context) { state.on_leave(context); };

// ---- The checks that need the complete type ----

template <class T>
concept IsHandler = is_messages<typename T::Accepts>;

template <class Handler>
constexpr void check_hooks() {
  constexpr bool has_enter = HasEnterHook<Handler> || TraitAccess::has_member_for<Handler>(Hook::OnEnter);
  constexpr bool has_leave = HasLeaveHook<Handler> || TraitAccess::has_member_for<Handler>(Hook::OnLeave);
  constexpr bool lists_enter = TraitsOf<Handler>::has(Hook::OnEnter);
  constexpr bool lists_leave = TraitsOf<Handler>::has(Hook::OnLeave);
  static_assert(HasEnterHook<Handler> || !(has_enter || lists_enter),
                "perch: the hook is a public on_enter(perch::LaunchContext&), or at grid scope "
                "on_enter(perch::GridContext&)");
  static_assert(HasLeaveHook<Handler> || !(has_leave || lists_leave),
                "perch: the hook is a public on_leave(perch::LaunchContext&), or at grid scope "
                "on_leave(perch::GridContext&)");
  static_assert(!HasTraits<Handler> || !has_enter || lists_enter,
                "perch: a handler that has on_enter lists perch::Hook::OnEnter in its PERCH_TRAITS");
  static_assert(!HasTraits<Handler> || !has_leave || lists_leave,
                "perch: a handler that has on_leave lists perch::Hook::OnLeave in its PERCH_TRAITS");
}

template <class T>
constexpr void check_declarations() {
  using List = TraitsOf<T>;
  static_assert(launch_bound_of<T>() >= 1 && launch_bound_of<T>() <= 1024,
                "perch: max_block_size is 1 to 1024");
  static_assert(
      !List::has(MinBlocksPerMultiprocessor{}) || (min_blocks_of<T>() >= 1 && min_blocks_of<T>() <= 16 &&
                                                   min_blocks_of<T>() * launch_bound_of<T>() <= 2048),
      "perch: MinBlocksPerMultiprocessor is 1 to 16, and at most 2,048 divided by MaxBlockSize, which is "
      "1,024 by default");
  static_assert(
      !HasTraits<T> || !TraitAccess::has_trait_member<T>(),
      "perch: a type with PERCH_TRAITS has no member named scope, ordering, max_block_size, max_sends, "
      "NoSends or max_spawns; list the trait there, or rename the member");
  if constexpr (IsHandler<T>) {
    static_assert(!List::has(NoSends<>{}) || HasK2k<T>,
                  "perch: NoSends is for a handler that declares MaxSends");
    static_assert(!List::has(WorkOrder{}) || Scheduled<T>,
                  "perch: WorkOrder is for a handler that declares MaxSpawns");
    static_assert(!HasJoins<T> || max_spawns_of<T>() > 0,
                  "perch: Joins is for a handler whose MaxSpawns is at least 1");
    static_assert(List::template names_only<typename T::Accepts>,
                  "perch: each type in NoSends must be in the handler's Accepts");
    static_assert(
        !HasChannels<T> || scope_of<T>() == Scope::Grid,
        "perch: a handler with Channels needs Scope::Grid, because only there can it wait for another block");
    check_hooks<T>();
  } else {
    constexpr unsigned allowed =
        kind_of(MaxBlockSize{}) | kind_of(MinBlocksPerMultiprocessor{}) | kind_of(Channels<>{});
    static_assert((List::kinds & ~allowed) == 0,
                  "perch: the only traits of an ordinary kernel are MaxBlockSize, MinBlocksPerMultiprocessor "
                  "and Channels");
  }
}

}  // namespace perch::detail
