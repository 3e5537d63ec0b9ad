// The untyped operations behind Kernel, Port and Future. core/ implements them.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "perch/detail/entry.hpp"
#include "perch/detail/function_ref.hpp"
#include "perch/detail/protocol.hpp"
#include "perch/error.hpp"
#include "perch/launch_options.hpp"
#include "perch/metrics.hpp"
#include "perch/timeout.hpp"

namespace perch {
class Event;
}

namespace perch::detail {

class Actor;
class Runtime;

// How long an operation waits.
struct Wait {
  std::chrono::nanoseconds limit;
  // An untimed wait gives up on what only another host thread could do, if none does it in time.
  bool gives_up;

  static constexpr Wait never() { return {std::chrono::nanoseconds(-1), false}; }
  static constexpr Wait up_to(Timeout timeout) { return {timeout.duration(), false}; }
  static constexpr Wait untimed() { return {forever, true}; }
  static constexpr Wait of(std::optional<Timeout> timeout) { return timeout ? up_to(*timeout) : untimed(); }
};

inline constexpr std::uint32_t any_block = ~0U;

struct Target {
  Actor* actor;
  std::uint32_t block;
};

// Adjacent slots of a ring that hold values of one message type.
template <class Byte>
struct Slots {
  Byte* first;
  std::size_t stride;
  std::size_t count;
  std::size_t bytes;  // In each value.
  std::uint32_t type;

  [[nodiscard]] std::span<Byte> operator[](std::size_t index) const {
    return {first + index * stride, bytes};
  }
};

// `count` messages of one type and length.
struct Consignment {
  std::uint32_t type = 0;
  std::size_t bytes = 0;
  std::size_t count = 1;
};

// Writes messages into the slots, starting with the consignment's message of the given index.
using Fill = FunctionRef<void(Slots<std::byte>, std::size_t)>;
// Reads replies from the slots.
using Drain = FunctionRef<void(Slots<const std::byte>)>;

Progress post(Target target, Consignment consignment, Fill fill, Wait wait);
// `types` has a bit for each message type whose reply the caller can take.
Progress take(Target target, std::uint64_t types, std::size_t most, Drain drain, Wait wait);

// A reply that fits a receipt reaches `drain` as the tagged words of its body, here and in `finish_call`.
Progress call(Target target, std::uint32_t type, std::span<const std::byte> message, Drain drain, Wait wait);

// A call that has been accepted, and holds a place for its reply.
struct Ticket {
  std::uint64_t message = 0;
  std::uint32_t block = 0;
  std::uint32_t slot = 0;
  std::uint32_t type = 0;
};

Status begin_call(Target target, std::uint32_t type, std::span<const std::byte> message, Wait wait,
                  Ticket& ticket);
// Gives the ticket's place back if the call is over, which `is_pending` tells from the status.
Progress finish_call(Actor& actor, const Ticket& ticket, Drain drain, Wait wait);
[[nodiscard]] bool is_answered(Actor& actor, const Ticket& ticket);
void abandon_call(Actor& actor, const Ticket& ticket) noexcept;

constexpr bool is_pending(Status status) {
  return status == Status::NoReply || status == Status::Timeout || status == Status::Inactive ||
         status == Status::Deadlock || status == Status::Blocked;
}

// Throws the Error for a status, in the words of this kernel's name and limits.
[[noreturn]] void throw_status(const Actor& actor, Progress why, Consignment refused = {});

// ---- Lifecycle ----

struct Blueprint {
  Entry* entry;
  std::span<const Signature> signatures;
  Extents extents;
  Scope scope;
  std::size_t state_bytes;
  std::span<const Tags> tags{};
  bool has_k2k = false;
  std::uint32_t max_sends = 0;
  std::uint32_t entry_bytes = 0;  // Zero unless it is scheduled.
  std::uint32_t max_spawns = 0;
};

template <class Handler>
Blueprint blueprint_of() {
  using Protocol = detail::Protocol<Handler>;
  Blueprint blueprint{&ActorEntry<Handler>::get(),
                      Protocol::signatures,
                      Protocol::extents,
                      Protocol::scope,
                      sizeof(Handler),
                      Protocol::tags,
                      Protocol::has_k2k,
                      Protocol::max_sends};
  if constexpr (Scheduled<Handler>) {
    static_assert(Handler::max_spawns <= wire::max_spawns, "perch: max_spawns is at most 16; spawn a range");
    static_assert(Protocol::scope != Scope::Grid,
                  "perch: a scheduled handler has thread, warp or block scope");
    static_assert(Protocol::extents.reply_bytes == 0, "perch: a scheduled handler returns nothing");
    static_assert(Protocol::max_sends == 0,
                  "perch: a scheduled handler can hear from kernels, with max_sends = 0, but not send");
    blueprint.entry_bytes = PayloadOf<typename Handler::Accepts>::entry_bytes;
    blueprint.max_spawns = Handler::max_spawns;
  }
  return blueprint;
}

[[nodiscard]] std::uint64_t max_grid_size(Runtime& runtime, const Blueprint& blueprint,
                                          const LaunchOptions& options);

// `states` holds one state for all blocks, or one for each.
std::shared_ptr<Actor> spawn(Runtime& runtime, std::string_view name, const Blueprint& blueprint,
                             std::span<const std::byte> states, const LaunchOptions& options);
void hold_until(Actor& actor, const Event& event);
void activate(Actor& actor);
void deactivate(Actor& actor, Timeout timeout);

struct Leftover {
  std::span<const std::byte> message;
  std::uint32_t type;
  std::size_t block;
  bool in_doubt;
  std::string_view sender{};
};
void terminate(Actor& actor, bool finish_queued, Timeout timeout,
               FunctionRef<void(const Leftover&)> hand_back);
// What the handle's destructor does.
void retire(std::shared_ptr<Actor> actor) noexcept;

[[nodiscard]] KernelState state_of(Actor& actor);
[[nodiscard]] Metrics metrics_of(const Actor& actor);
[[nodiscard]] std::vector<WorkMetrics> work_metrics_of(const Actor& actor);
void wait_idle(Actor& actor, Wait wait);
[[nodiscard]] const std::string& name_of(const Actor& actor);
[[nodiscard]] const LaunchOptions& options_of(const Actor& actor);
// The number of a block that has queues, and of any block.
[[nodiscard]] std::uint32_t checked_port(const Actor& actor, std::size_t block);
[[nodiscard]] std::uint32_t checked_block(const Actor& actor, std::size_t block);
void read_states(Actor& actor, std::size_t first, std::size_t count,
                 FunctionRef<void(std::span<const std::byte>)> each);
[[nodiscard]] std::shared_ptr<Actor> share(Actor& actor);

[[noreturn]] void throw_empty(std::string_view what);

}  // namespace perch::detail
