// The Exchange's part in routes to and from other processes. border.hpp has what it shares with the bridge.
#include <algorithm>

#include "core/actor.hpp"
#include "core/k2k/exchange.hpp"
#include "core/raise.hpp"

namespace perch::detail {
namespace {

// This process's tag for a type of that name among the kernel's, if it has one.
const TypeTag* own_tag(const Blueprint& blueprint, const TypeTag* Tags::* part, const TypeTag* foreign) {
  const auto found =
      std::ranges::find(blueprint.tags, foreign->name, [&](const Tags& tags) { return (tags.*part)->name; });
  return found == blueprint.tags.end() ? foreign : (*found).*part;
}

void require_same(const Actor& actor, const TypeTag& type, Shape own, Shape foreign) {
  if (own.bytes == foreign.bytes && own.is_run == foreign.is_run) return;
  raise(Status::WrongType, "kernel '", actor.name(), "' knows ", type.name, " as ", own.bytes,
        " bytes, but the sender as ", foreign.bytes, "; build both from one source");
}

}  // namespace

std::shared_ptr<Frontier> Exchange::open_border(Runtime& runtime, std::uint32_t process,
                                                std::uint32_t processes) {
  std::vector<Hold> held;
  const std::scoped_lock changing(changing_);
  Lock lock(mutex_);
  if (generation_step_ == 0) {
    next_generation_ = first_shared_generation + process;
    generation_step_ = processes;
  }
  widen(lock, runtime, held);
  std::erase_if(frontiers_, [](const auto& each) { return each.use_count() == 1 && !each->owes_answers(); });
  auto frontier = std::make_shared<Frontier>();
  frontiers_.push_back(frontier);
  return frontier;
}

Inbox Exchange::describe(Locator kernel, const Freight& freight) {
  const std::scoped_lock lock(mutex_);
  const Station& station = find(kernel);
  const Actor& actor = station.actor();
  Inbox inbox = station.inbox();
  if (inbox.name.generation < first_shared_generation)
    raise(Status::InvalidState, "kernel '", actor.name(),
          "' was spawned before the first Bridge was made; make that first");

  const bool wants_reply = freight.reply.bytes > 0;
  const Tags tags{
      own_tag(actor.blueprint(), &Tags::message, freight.tags.message),
      wants_reply ? own_tag(actor.blueprint(), &Tags::reply, freight.tags.reply) : &type_tag<void>};
  inbox.name.type = type_for(actor, {tags});
  const Signature& own = actor.blueprint().signatures[inbox.name.type];
  require_same(actor, *tags.message, own.message, freight.shape);
  if (wants_reply) require_same(actor, *tags.reply, own.reply, freight.reply);
  return inbox;
}

void Exchange::route_abroad(Locator from, const Border::Terms& to, const Pairs& pairs,
                            FunctionRef<void(const std::shared_ptr<Bundle>&)> announce) {
  std::vector<Hold> held;
  Openings plan;
  std::unique_lock changing(changing_, std::defer_lock);
  Lock lock(mutex_);
  Station& sender = hold(from, held);
  require_capacity(sender, to.label, to.receiver.shape);
  std::vector<Pair> wanted = pairs_of(lock, sender, to.receiver.blocks, pairs);
  lock.unlock();
  changing.lock();
  lock.lock();
  const auto leads_there = [&](const Bundle& bundle) {
    return bundle.border && !bundle.border->is_refused &&
           bundle.border->receiver.name.generation == to.receiver.name.generation;
  };
  for (const auto& bundle : sender.outbound) {
    if (leads_there(*bundle) && bundle->border->frontier != to.frontier)
      raise(Status::InvalidState, "kernel '", from.name, "' already has a route to ", to.label,
            " through another Bridge");
  }
  wanted = plan_known_links(sender, leads_there, wanted, plan);
  if (!wanted.empty()) {
    plan.push_back(
        {make_bundle(lock, Bundle::Kind::Route, to.receiver.shape, wanted, &sender, nullptr), wanted});
    const std::shared_ptr<Bundle>& bundle = plan.back().bundle;
    bundle->border = std::make_unique<Border>(to);
    bundle->sender = sender.actor().name();
    // If anything fails from here, the bridge finds it closed and empty.
    bundle->is_open = false;
    exports_.push_back(bundle);
    {
      const Unlocked unlocked(lock);
      announce(bundle);
    }
    if (!bundle->border->is_refused) bundle->from = &sender;
  }
  try {
    await(lock, carry_out(plan, {}));
  } catch (const Error&) {
    if (!wanted.empty()) plan.back().bundle->from = nullptr;
    throw;
  }
}

void Exchange::remove_route_abroad(Locator from, const Frontier& frontier, std::string_view to) {
  std::vector<Hold> held;
  Bundles closed;
  const std::scoped_lock changing(changing_);
  Lock lock(mutex_);
  close_routes(
      lock, hold(from, held), to,
      [&](const Bundle& bundle) {
        return bundle.border && bundle.border->frontier.get() == &frontier && bundle.border->label == to;
      },
      closed);
}

std::shared_ptr<Bundle> Exchange::route_from_abroad(Locator to, const Border::Terms& from,
                                                    std::span<const Pair> pairs) {
  std::vector<Hold> held;
  std::shared_ptr<Bundle> bundle;
  Lock lock(mutex_);
  free_retired(lock);
  Station& receiver = hold(to, held);
  const auto require_live = [&] {
    if (receiver.is_closed || receiver.name().generation != from.receiver.name.generation)
      raise(Status::Terminated, "kernel '", to.name, "' was terminated while the route was being made");
  };
  require_live();
  bundle = make_bundle(lock, Bundle::Kind::Route, receiver.shape(), pairs, nullptr, &receiver);
  require_live();
  bundle->border = std::make_unique<Border>(from);
  bundle->to = &receiver;
  bundle->sender = from.label;
  attach(bundle);
  try {
    rewire({&receiver});
  } catch (const Error&) {
    detach(bundle);
    throw;
  }
  return bundle;
}

void Exchange::refuse(Bundle& bundle) {
  const std::scoped_lock lock(mutex_);
  bundle.border->is_refused = true;
  if (std::exchange(bundle.is_open, false)) bundle.closing = rewire({bundle.from});
}

bool Exchange::let_go(const std::shared_ptr<Bundle>& bundle) {
  // A change that is under way may be about to open it again, unless it was refused.
  const std::unique_lock changing(changing_, std::try_to_lock);
  const std::scoped_lock lock(mutex_);
  if (bundle->is_open || !is_over(bundle->closing)) return false;
  if (!bundle->border->is_refused && (!changing || bundle->has_letters())) return false;
  detach(bundle);
  bundle->from = nullptr;
  return true;
}

void Exchange::tidy() {
  Bundles unused;
  Lock lock(mutex_);
  const auto rest =
      std::ranges::partition(exports_, [](const auto& bundle) { return bundle.use_count() > 1; });
  unused.assign(rest.begin(), rest.end());
  exports_.erase(rest.begin(), rest.end());
  for (const Station* const station : stations_) {
    for (const auto& bundle : station->inbound()) {
      if (bundle->border) bundle->border->is_held_up = station->is_held_up();
    }
  }
  free_retired(lock);
}

}  // namespace perch::detail
