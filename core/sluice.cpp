// See sluice.hpp.
#include "core/sluice.hpp"

#include <algorithm>
#include <utility>

#include "core/actor.hpp"
#include "core/raise.hpp"
#include "core/stream_state.hpp"

namespace perch::detail {

void hold_until(Actor& actor, const Event& event) { actor.sluice().hold_until(event); }

void Sluice::hold_until(const Event& event) {
  driver::Event& handle = Access::handle(event);
  Runtime& runtime = actor_.runtime();
  if (const Runtime& theirs = Access::stream(event).runtime(); &theirs != &runtime) {
    raise(Status::InvalidArgument, "kernel '", actor_.name(), "' is on device ", runtime.index(),
          ", but the event is from device ", theirs.index(),
          "; have a stream of the kernel's device wait for it");
  }
  for (const auto& mailbox : actor_.mailboxes()) mailbox->senders.refuse_reentry();
  require_live(actor_);
  // An event that cannot be queried is then this caller's error, and does not fail the kernel.
  if (driver::done(handle)) return;

  std::vector<Event> spent;
  const std::scoped_lock lock(mutex_);
  spent.swap(spent_);
  waiting_.push_back({event, Clock::now()});
  for (const auto& mailbox : actor_.mailboxes()) {
    const std::scoped_lock latched(mailbox->senders);
    mailbox->mark_hold();
  }
  is_shut_ = true;
  runtime.keeper().wake();
}

Clock::duration Sluice::lift() {
  using namespace std::chrono_literals;
  constexpr Clock::duration soon = 10us;
  constexpr Clock::duration latest = 500us;

  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return soon;
  Keeper& keeper = actor_.runtime().keeper();
  while (!waiting_.empty() && keeper.note_poll(driver::done(Access::handle(waiting_.front().event)))) {
    spent_.push_back(std::move(waiting_.front().event));
    waiting_.pop_front();
    ++done_;
  }
  bool is_behind = false;
  for (const auto& mailbox : actor_.mailboxes()) {
    if (!mailbox->has_hold_among(done_)) continue;
    const std::unique_lock latched(mailbox->senders, std::try_to_lock);
    if (latched)
      mailbox->lift_holds(done_);
    else
      is_behind = true;
  }
  is_shut_ = is_behind || !waiting_.empty();
  return is_behind || waiting_.empty()
             ? soon
             : std::clamp((Clock::now() - waiting_.front().since) / 16, soon, latest);
}

}  // namespace perch::detail
