// A kernel's life as its user drives it: spawn, activate, deactivate, terminate, and what can be read of it.
#include <algorithm>
#include <iostream>
#include <mutex>
#include <vector>

#include "core/actor.hpp"
#include "core/immortal.hpp"
#include "core/raise.hpp"
#include "core/range.hpp"
#include "core/runtime.hpp"

namespace perch::detail {
namespace {

using namespace std::chrono_literals;

// How long a handle's destructor lets the kernel finish its queue, and then how long it waits for it to
// leave.
constexpr auto parting_grace = 1s;

template <class Condition>
bool wait_until(const Actor& actor, Timeout timeout, const Condition& holds) {
  Waiter waiter(Wait::up_to(timeout), !actor.postal().wakes_blocks);
  while (!holds()) {
    if (!waiter.pause()) return false;
  }
  return true;
}

[[noreturn]] void throw_still_on_card(const Actor& actor, std::string_view operation) {
  raise(Status::Timeout, "kernel '", actor.name(), "' has not left the card in the time given to ", operation,
        "; it may be in a long handler or behind a long foreign kernel, and will leave when it can");
}

bool is_closed_to_kernels(const Actor& actor) {
  return actor.station() == nullptr || exchange().close(*actor.station());
}

// Whether a kernel that is finishing its work has only waited for other kernels, for too long.
bool has_given_up(Actor& actor) {
  const Station* const station = actor.station();
  if (station == nullptr) return false;
  const Clock::time_point now = Clock::now();
  const std::uint64_t progress = station->progress();
  const bool is_first_look = actor.progressed_at == Clock::time_point();
  if (is_first_look) actor.sealed_term = actor.runtime().keeper().renew(actor);
  const bool may_go_on =
      actor.has_work() && (actor.sluice().is_shut() || !station->is_stalled(actor.sealed_term + 1));
  if (std::exchange(actor.progress, progress) != progress || is_first_look || may_go_on)
    actor.progressed_at = now;
  return now - actor.progressed_at >= patience;
}

// What is in the card's memory: work items, and letters.
void hand_back_from_card(Actor& actor, FunctionRef<void(const Leftover&)> hand_back) {
  if (Runtime::is_exiting()) return;
  if (actor.workshop() != nullptr) actor.workshop()->hand_back(hand_back);
  if (actor.station() != nullptr) exchange().hand_back(*actor.station(), hand_back);
}

// Returns whether the kernel has ended and is off the card, with no send under way.
bool stop(Actor& actor, bool finish_queued, Timeout timeout) {
  {
    const std::scoped_lock lock(actor.lifecycle);
    actor.set_state(KernelState::Terminating);
    actor.finishes_queued &= finish_queued;
  }
  return wait_until(actor, timeout, [&] {
    advance_termination(actor);
    return actor.has_ended() && is_closed_to_kernels(actor) && !actor.has_sender() &&
           !actor.runtime().keeper().is_on_card(actor);
  });
}

// Returns how many there were. Those who wait for their answers are told.
std::uint64_t drop_from_card(Actor& actor) noexcept {
  std::uint64_t count = 0;
  try {
    hand_back_from_card(actor, [&](const Leftover&) { ++count; });
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a lost device reports itself at its next use.
  }
  return count;
}

std::chrono::nanoseconds length_of(const Actor& actor, std::uint64_t ticks) {
  const auto rate = static_cast<double>(actor.runtime().properties().info.ticks_per_second);
  return std::chrono::round<std::chrono::nanoseconds>(
      std::chrono::duration<double>(static_cast<double>(ticks) / rate));
}

void report_unhandled(const Actor& actor, std::uint64_t count) {
  if (count == 0) return;
  std::cerr << "perch: kernel '" << actor.name() << "' was destroyed with " << count
            << " message(s) not handled; terminate() finishes them or hands them back\n";
}

// Kernels whose handles were destroyed while they were still on the card. They keep their memory until they
// leave.
class Stragglers {
 public:
  void add(std::shared_ptr<Actor> actor) {
    const std::scoped_lock lock(mutex_);
    actors_.push_back(std::move(actor));
  }

  // Finishing with one enters the driver, which no other thread must have to wait for.
  void reap() {
    std::unique_lock lock(mutex_);
    std::vector<std::shared_ptr<Actor>> actors = std::exchange(actors_, {});
    lock.unlock();
    for (std::shared_ptr<Actor>& actor : actors) {
      if (!stop(*actor, false, 0s))
        add(std::move(actor));
      else if (!actor->has_handed_back)
        report_unhandled(*actor, drop_from_card(*actor));
    }
  }

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<Actor>> actors_;
};

}  // namespace

void require_live(const Actor& actor) {
  if (actor.state() == KernelState::Failed) throw_status(actor, {actor.failure().code()});
  if (actor.state() >= KernelState::Terminating) throw_status(actor, {Status::Terminated});
}

void reap_stragglers() { immortal<Stragglers>().reap(); }

std::shared_ptr<Actor> spawn(Runtime& runtime, std::string_view name, const Blueprint& blueprint,
                             std::span<const std::byte> states, const LaunchOptions& options) {
  const Range range(concat("perch: spawn ", name));
  reap_stragglers();
  auto actor = std::make_shared<Actor>(runtime, name, blueprint, states, options);
  runtime.keeper().admit(*actor);
  if (Station* const station = actor->station()) exchange().enrol(*station);
  if (options.auto_activate) activate(*actor);
  return actor;
}

void activate(Actor& actor) {
  const std::scoped_lock lock(actor.lifecycle);
  require_live(actor);
  actor.set_state(KernelState::Active);
  actor.runtime().keeper().set_wanted(actor, true);
}

void deactivate(Actor& actor, Timeout timeout) {
  Keeper& keeper = actor.runtime().keeper();
  {
    const std::scoped_lock lock(actor.lifecycle);
    require_live(actor);
    actor.set_state(KernelState::Deactivated);
    keeper.set_wanted(actor, false);
  }
  // Another thread may activate it again before it has left.
  const auto is_over = [&] { return actor.state() != KernelState::Deactivated || !keeper.is_on_card(actor); };
  if (!wait_until(actor, timeout, is_over)) throw_still_on_card(actor, "deactivate");
}

void advance_termination(Actor& actor) {
  const std::scoped_lock lock(actor.lifecycle);
  if (actor.state() != KernelState::Terminating) return;
  Keeper& keeper = actor.runtime().keeper();
  // Closing it frees senders that wait for room, and so may let it go on with what it should hand back.
  if (!actor.finishes_queued) keeper.set_wanted(actor, false);
  // A sender that took its latch before the state changed may still add a message.
  actor.is_sealed = actor.is_sealed || (is_closed_to_kernels(actor) && !actor.has_sender());
  // A term's last report can tell of more work, so this is read first.
  const bool was_on_card = keeper.is_on_card(actor);
  if (actor.is_sealed && has_given_up(actor)) actor.finishes_queued = false;
  const bool runs_on = actor.finishes_queued && !Runtime::is_exiting() &&
                       (!actor.is_sealed || actor.has_work() || actor.has_open_call());
  keeper.set_wanted(actor, runs_on);
  if (!runs_on && actor.is_sealed && !was_on_card && !keeper.is_on_card(actor))
    actor.set_state(KernelState::Terminated);
}

void terminate(Actor& actor, bool finish_queued, Timeout timeout,
               FunctionRef<void(const Leftover&)> hand_back) {
  for (const auto& mailbox : actor.mailboxes()) mailbox->senders.refuse_reentry();
  if (!stop(actor, finish_queued, timeout)) throw_still_on_card(actor, "terminate");
  const std::scoped_lock lock(actor.handing_back);
  if (actor.has_handed_back) return;
  const bool in_doubt = actor.state() == KernelState::Failed && actor.failure().code() == Status::DeviceLost;
  for (std::size_t block = 0; block < actor.mailboxes().size(); ++block) {
    actor.mailbox(block).for_each_unhandled([&](std::uint32_t type, std::span<const std::byte> message) {
      hand_back({message, type, block, in_doubt});
    });
  }
  hand_back_from_card(actor, hand_back);
  actor.has_handed_back = true;
}

void retire(std::shared_ptr<Actor> actor) noexcept {
  if (!actor) return;
  const bool is_running = actor->state() == KernelState::Active || actor->state() == KernelState::Terminating;
  const bool has_left =
      (is_running && stop(*actor, true, parting_grace)) || stop(*actor, false, parting_grace);
  if (!actor->has_handed_back)
    report_unhandled(*actor, metrics_of(*actor).input_depth + (has_left ? drop_from_card(*actor) : 0));
  if (!has_left) {
    std::cerr << "perch: kernel '" << actor->name()
              << (actor->station() != nullptr ? "', or one that sends to it," : "'")
              << " has not left the card, so it keeps its name and memory until it does\n";
    immortal<Stragglers>().add(std::move(actor));
  }
}

KernelState state_of(Actor& actor) {
  if (actor.state() == KernelState::Terminating) advance_termination(actor);
  return actor.state();
}

Metrics metrics_of(const Actor& actor) {
  Metrics metrics;
  std::uint64_t ticks_away = 0;
  for (const auto& mailbox : actor.mailboxes()) {
    metrics.handled += mailbox->handled();
    metrics.sent += mailbox->sent();
    metrics.received += mailbox->taken();
    metrics.output_depth += mailbox->unread();
    metrics.overruns += mailbox->read(&wire::Report::overruns);
    metrics.failed += mailbox->read(&wire::Report::failures);
    if (const auto code = static_cast<std::uint32_t>(mailbox->read(&wire::Report::last_handler_code));
        code != 0) {
      metrics.last_handler_code = code;
    }
    ticks_away = std::max(ticks_away, mailbox->read(&wire::Report::ticks_away));
  }
  metrics.input_depth = metrics.sent - metrics.handled;
  metrics.input_stalls = actor.input_stalls;
  metrics.output_stalls = actor.output_stalls;
  metrics.time_away = length_of(actor, ticks_away);
  if (actor.workshop() != nullptr) metrics.work_bytes = actor.workshop()->device_bytes();
  metrics.queue_bytes = actor.mailboxes().size() * actor.mailbox(0).bytes();
  if (const Station* const station = actor.station()) {
    metrics.k2k_handled = station->total(&wire::Bulletin::handled);
    metrics.k2k_refused = station->total(&wire::Bulletin::refused);
    metrics.inbox_bytes = station->inbox_bytes();
  }
  actor.runtime().keeper().describe(actor, metrics);
  return metrics;
}

std::vector<WorkMetrics> work_metrics_of(const Actor& actor) {
  std::vector<WorkMetrics> blocks;
  for (std::size_t block = 0; block < actor.options().grid_size; ++block) {
    const auto read = [&](auto field) { return actor.workshop()->read(block, field); };
    blocks.push_back({read(&wire::Timesheet::run), read(&wire::Timesheet::stolen),
                      read(&wire::Timesheet::shared), length_of(actor, read(&wire::Timesheet::idle_ticks))});
  }
  return blocks;
}

void wait_idle(Actor& actor, Wait wait) {
  for (Waiter waiter(wait, !actor.postal().wakes_blocks); !actor.is_idle();) {
    if (state_of(actor) >= KernelState::Terminated) break;
    if (!waiter.pause(is_inactive(actor.state()))) {
      if (waiter.is_untimed()) throw_status(actor, {Status::Inactive});
      raise(Status::Timeout, "kernel '", actor.name(), "' is not idle after the time given to wait_idle");
    }
    if (const Status trouble = held_up(actor, waiter, false); trouble != Status::Ok)
      throw_status(actor, {trouble});
  }
  if (actor.state() == KernelState::Failed || (actor.has_ended() && actor.has_work())) require_live(actor);
}

void read_states(Actor& actor, std::size_t first, std::size_t count,
                 FunctionRef<void(std::span<const std::byte>)> each) {
  const KernelState state = state_of(actor);
  // A kernel whose pool was exhausted left in good order, so it can be spawned again from its state.
  if (state == KernelState::Failed && actor.failure().code() != Status::PoolExhausted)
    throw_status(actor, {actor.failure().code()});
  if (state == KernelState::Active || actor.runtime().keeper().is_on_card(actor) ||
      state == KernelState::Terminating) {
    raise(Status::InvalidState, "kernel '", actor.name(), "' is ", state,
          " and its state is on the card; deactivate or terminate it first");
  }
  actor.read_states(first, count, each);
}

std::uint32_t checked_block(const Actor& actor, std::size_t block) {
  if (block >= actor.options().grid_size) {
    raise(Status::InvalidArgument, "kernel '", actor.name(), "': the block is ", block,
          ", but must be from 0 to ", actor.options().grid_size - 1);
  }
  return static_cast<std::uint32_t>(block);
}

std::uint32_t checked_port(const Actor& actor, std::size_t block) {
  if (checked_block(actor, block) >= actor.mailboxes().size()) {
    raise(Status::InvalidArgument, "kernel '", actor.name(), "': the block is ", block,
          ", but at grid scope every message goes to all blocks; send to the kernel itself");
  }
  return static_cast<std::uint32_t>(block);
}

const std::string& name_of(const Actor& actor) { return actor.name(); }
const LaunchOptions& options_of(const Actor& actor) { return actor.options(); }
std::shared_ptr<Actor> share(Actor& actor) { return actor.shared_from_this(); }

}  // namespace perch::detail
