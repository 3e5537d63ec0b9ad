// Sorts a scheduled handler's accepted types into work items, jobs and ordinary messages, and derives
// the payload that its queues hold.
#pragma once

#include <array>
#include <bit>
#include <cstddef>

#include "perch/detail/meta/declarations.hpp"
#include "perch/scheduler.hpp"

namespace perch::detail {

// The payload of a kernel that accepts more than one type. It has room for that of any of its items.
template <std::size_t Words>
struct TaggedPayload {
  std::array<std::uint32_t, Words> words;
  std::uint32_t tag;  // The low byte is the number of the type, and the rest is the job, or zero.

  template <class Payload>
  PERCH_HOST_DEVICE static TaggedPayload of(const Payload& payload, std::uint32_t type) {
    TaggedPayload tagged{{}, type};
    // GCC warns that this reads the payload's padding.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
    __builtin_memcpy(tagged.words.data(), static_cast<const void*>(&payload), sizeof payload);
#pragma GCC diagnostic pop
    return tagged;
  }
  template <class Payload>
  [[nodiscard]] PERCH_HOST_DEVICE Payload as() const {
    std::array<std::byte, sizeof(Payload)> bytes{};
    __builtin_memcpy(bytes.data(), words.data(), sizeof bytes);
    return std::bit_cast<Payload>(bytes);
  }

  [[nodiscard]] constexpr std::uint32_t type() const { return tag & 0xffU; }
  [[nodiscard]] constexpr std::uint32_t job() const { return tag >> 8U; }
  constexpr void set_job(std::uint32_t job) { tag = job << 8U | type(); }
};

template <class Message>
inline constexpr std::uint32_t payload_bytes_of = 0;
template <class Payload>
inline constexpr std::uint32_t payload_bytes_of<WorkItem<Payload>> = sizeof(Payload);
template <class Message>
concept IsWorkItem = payload_bytes_of<Message> > 0;

template <class Message>
inline constexpr bool is_job_type = false;
template <class Payload, class Result>
inline constexpr bool is_job_type<JobCall<Payload, Result>> = true;

template <class Message>
inline constexpr bool is_job_request = false;
template <class Payload, class Result>
inline constexpr bool is_job_request<JobRequest<Payload, Result>> = true;

// Finds the JobCall among some types, and its result. Both are void if there is none.
template <class... Types>
struct JobAmong {
  using Type = void;
  using Result = void;
};
template <class Other, class... Rest>
struct JobAmong<Other, Rest...> : JobAmong<Rest...> {};
template <class Payload, class Found, class... Rest>
struct JobAmong<JobCall<Payload, Found>, Rest...> {
  using Type = JobCall<Payload, Found>;
  using Result = Found;
};

template <class Tagged, class... Types>
struct QueuedPayload : std::type_identity<Tagged> {};
template <class Tagged, class Payload>
struct QueuedPayload<Tagged, WorkItem<Payload>> : std::type_identity<Payload> {};

// This is hidden for the same reason as HandlerTraits.
template <class Accepts>
struct [[gnu::visibility("hidden")]] WorkTypesIn;
template <class... Types>
struct [[gnu::visibility("hidden")]] WorkTypesIn<Messages<Types...>> {
  static constexpr std::uint32_t most_bytes = greatest(payload_bytes_of<Types>...);
  static constexpr int job_types = (0 + ... + (is_job_type<Types> ? 1 : 0));

  static_assert(most_bytes > 0,
                "perch: a handler that declares max_spawns accepts at least one perch::WorkItem");
  static_assert(most_bytes <= wire::max_payload_bytes, "perch: a work item's payload is at most 128 bytes");
  static_assert(job_types <= 1, "perch: a handler accepts at most one perch::JobCall");

  static constexpr bool is_mixed = sizeof...(Types) > 1;
  static constexpr bool has_jobs = job_types > 0;
  static constexpr bool has_messages = ((!IsWorkItem<Types> && !is_job_type<Types>) || ...);
  // These are zero for the types that are not items.
  static constexpr std::array<std::uint32_t, sizeof...(Types)> payload_bytes{payload_bytes_of<Types>...};

  using Payload = typename QueuedPayload<TaggedPayload<(most_bytes + 3) / 4>, Types...>::type;
  using JobType = typename JobAmong<Types...>::Type;
  using JobResult = typename JobAmong<Types...>::Result;
  static_assert(sizeof(Stored<JobResult>) <= wire::max_scheduled_reply_bytes,
                "perch: a job's result is a value of at most 64 bytes");
  // In a work queue's entry, the index and the count follow the payload.
  static constexpr auto entry_bytes = static_cast<std::uint32_t>(
      wire::round_up(sizeof(Payload), sizeof(std::uint32_t)) + 2 * sizeof(std::uint32_t));

  // Calls `visitor` with the std::type_identity of the type that has this number.
  PERCH_DEVICE static void visit(std::uint32_t type, const auto& visitor) {
    std::uint32_t number = 0;
    ((type == number++ ? visitor(std::type_identity<Types>()) : void()), ...);
  }
  [[nodiscard]] static constexpr bool is_item(std::uint32_t type) {
    std::uint32_t number = 0;
    return ((type == number++ && IsWorkItem<Types>) || ...);
  }
  [[nodiscard]] static constexpr bool is_job(std::uint32_t type) {
    std::uint32_t number = 0;
    return ((type == number++ && is_job_type<Types>) || ...);
  }

  // Returns an item as the queues hold it.
  template <class Own>
  [[nodiscard]] PERCH_DEVICE static WorkItem<Payload> queued(const WorkItem<Own>& item) {
    static_assert(is_listed<WorkItem<Own>, Messages<Types...>>,
                  "perch: a handler spawns, and starts jobs with, only the WorkItem types in its Accepts");
    if constexpr (is_mixed) {
      std::uint32_t type = 0;
      static_cast<void>(((std::same_as<WorkItem<Own>, Types> || (++type, false)) || ...));
      return {Payload::of(item.payload, type), item.index, item.count, item.priority};
    } else {
      return item;
    }
  }
};

template <class Handler>
using WorkTypes = WorkTypesIn<typename Handler::Accepts>;
template <class Handler>
using WorkPayload = typename WorkTypes<Handler>::Payload;

// What a handler that accepts more than one type spawns. Each of its WorkItem types converts to this.
template <class Handler>
struct AnyWorkItem : WorkItem<WorkPayload<Handler>> {
  template <class Own>
  PERCH_DEVICE AnyWorkItem(const WorkItem<Own>& item)  // NOLINT(google-explicit-constructor)
      : WorkItem<WorkPayload<Handler>>(WorkTypes<Handler>::queued(item)) {}
};

// Whether a handler's warps can have caches. One that sends takes its credit under the block's lock.
constexpr bool can_cache(Scope scope, std::uint32_t max_spawns, std::uint32_t max_sends, WorkOrder order) {
  return scope == Scope::Thread && max_spawns > 0 && max_sends == 0 && order == WorkOrder::NewestFirst;
}

// Whether its workers can hand items straight to one another.
constexpr bool can_hand_off(Scope scope, bool has_joins, std::uint32_t max_sends, bool has_levels) {
  return scope == Scope::Warp && has_joins && max_sends == 0 && !has_levels;
}

template <class Handler>
concept HasKeys = work_order_of<Handler>() == WorkOrder::LowestKeyFirst;

template <class Key>
concept IsKey = std::is_arithmetic_v<Key> && sizeof(Key) <= sizeof(std::uint64_t);

// Finds the type of an item's key. It is void for another message, and if the handler gives the item none.
template <class Handler, class Message>
struct KeyFor : std::type_identity<void> {};
template <class Handler, class Payload>
  requires requires(const Payload& payload) { Handler::key_of(payload); }
struct KeyFor<Handler, WorkItem<Payload>>
    : std::remove_cvref<decltype(Handler::key_of(std::declval<const Payload&>()))> {};

template <class Handler, class Accepts = typename Handler::Accepts>
struct KeyOf;
template <class Handler, class First, class... Rest>
struct KeyOf<Handler, Messages<First, Rest...>>
    : std::conditional_t<IsWorkItem<First>, KeyFor<Handler, First>, KeyOf<Handler, Messages<Rest...>>> {};

// Whether all of a handler's items have keys of the same type.
template <class Handler, class... Types>
constexpr bool has_keys_for(Messages<Types...> /*accepts*/) {
  using Key = typename KeyOf<Handler>::type;
  return IsKey<Key> &&
         ((!IsWorkItem<Types> || std::same_as<Key, typename KeyFor<Handler, Types>::type>) && ...);
}

}  // namespace perch::detail
