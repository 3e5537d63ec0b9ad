// Calls a scheduled handler's overload for one entry, and settles what that call did: its failure, its
// arrivals, its job and, for an ordinary message, its reply.
#pragma once

#include "perch/detail/kernel/block.hpp"
#include "perch/detail/kernel/sched/item_invocation.hpp"
#include "perch/detail/kernel/sched/message_slot.hpp"

namespace perch::detail {

template <class Handler>
class ItemDispatcher {
  using Types = WorkTypes<Handler>;
  using Payload = WorkPayload<Handler>;
  using Taken = TakenEntries<Payload>;
  using SpawnBuffer = typename ItemInvocation<Handler>::SpawnBuffer;

  static constexpr Scope scope = scope_of<Handler>();

 public:
  PERCH_DEVICE ItemDispatcher(const Block<Handler>& block, const PriorityDeques<Payload>& deques,
                              const WorkerGroup& workers)
      : block_(block), thread_(block.thread), deques_(deques), workers_(workers) {}

  // An ordinary message travels alone, as an entry that has only its type.
  [[nodiscard]] PERCH_DEVICE static bool is_message(const Taken& taken) {
    if constexpr (Types::has_messages) return !Types::is_item(taken.entry.payload.type());
    return false;
  }

  // Every lane calls this, and at block scope every worker.
  [[nodiscard]] PERCH_DEVICE SpawnBuffer run(const Taken& taken) const {
    const bool has_entry = scope != Scope::Thread || thread_.lane() < taken.count;
    Context<Handler> context(thread_, nullptr, {workers_, JoinTable<Payload>(deques_)});
    ItemInvocation<Handler>& invocation = context.invocation_;
    if constexpr (Types::has_jobs)
      invocation.job = {deques_.params(), has_entry ? taken.entry.payload.job() : 0};
    if constexpr (HandlerTraits<Handler>::max_sends > 0) allow_sends(context);
    if (has_entry && !is_dropped(context)) call(context, taken);

    if (is_message(taken)) {
      if (invocation.outcome.failed()) slot().fail(invocation.outcome);
    } else {
      combine_outcomes(invocation.outcome);
    }
    count_refusals(invocation.refusals);
    if constexpr (HasJoins<Handler>) {
      context.sync();
      invocation.count_arrivals();
    }
    if constexpr (Types::has_jobs) count_for_job(context);
    if (is_message(taken)) {
      context.sync();
      if (has_entry && context.is_leader()) slot().finish();
    }
    return invocation.spawned;
  }

 private:
  [[nodiscard]] PERCH_DEVICE MessageSlot slot() const { return MessageSlot(deques_.shared()); }

  // A barrier has followed the group's last item, so its count of sends is free.
  PERCH_DEVICE void allow_sends(Context<Handler>& context) const {
    Invocation<Handler>& sender = context.invocation_.sender;
    sender.block = &block_;
    sender.sends.k2k = block_.k2k;
    sender.sends.quota.limit = HandlerTraits<Handler>::max_sends;
    if constexpr (scope != Scope::Thread) {
      std::uint32_t& count = block_.k2k.shared().sends[0][scope == Scope::Warp ? thread_.warp_rank() : 0];
      sender.sends.quota.shared_count = &block_.k2k.unaggregated(count);
      if (context.is_leader()) count = 0;
      context.sync();
    }
  }

  // With joins, other items may be waiting for this one to arrive.
  [[nodiscard]] PERCH_DEVICE static bool is_dropped(const Context<Handler>& context) {
    if constexpr (Types::has_jobs && !HasJoins<Handler>)
      return group_any<scope>(context, context.is_leader() && context.invocation_.job.is_stopped());
    return false;
  }

  PERCH_DEVICE void call(Context<Handler>& context, const Taken& taken) const {
    const std::uint8_t priority = wire::priority_of(taken.level, deques_.params().levels);
    StateOf<Handler>& state = block_.state();
    if constexpr (Types::is_mixed) {
      Types::visit(taken.entry.payload.type(), [&]<class Message>(std::type_identity<Message>) {
        if constexpr (IsWorkItem<Message>) {
          const Message item{taken.entry.payload.template as<decltype(Message::payload)>(), taken.entry.index,
                             1, priority};
          state(context, item);
        } else if constexpr (!is_job_type<Message>) {
          call_for_message<Message>(context);
        }
      });
    } else {
      const WorkItem<Payload> item{taken.entry.payload, taken.entry.index, 1, priority};
      state(context, item);
    }
  }

  template <class Message>
  PERCH_DEVICE void call_for_message(Context<Handler>& context) const {
    using Element = typename MessageTraits<Message>::Element;
    using Reply = typename ReplyTo<Handler, Message>::type;
    const std::span<const std::byte> bytes = slot().message();
    StateOf<Handler>& state = block_.state();
    const auto handle = [&](const Message& message) {
      if constexpr (is_server_call<Message>) {
        const CallWriter<void> call(message.responder);
        if (!may_start<scope>(context, call, false)) return;
        state(context, message);
        if (context.invocation_.outcome.failed()) call.end(context.invocation_.outcome);
      } else if constexpr (std::is_void_v<Reply>) {
        state(context, message);
      } else {
        const Reply reply = state(context, message);
        if (context.is_leader()) new (block_.shared().reply.data()) Reply(reply);
      }
    };
    if constexpr (MessageTraits<Message>::info.is_span)
      handle({as<Element>(bytes.data()), bytes.size() / sizeof(Element)});
    else
      handle(*as<Element>(bytes.data()));
  }

  // The leader finishes the item, once every thread of the group has added what it spawned.
  PERCH_DEVICE static void count_for_job(Context<Handler>& context) {
    const ItemInvocation<Handler>& invocation = context.invocation_;
    std::uint64_t items = 0;
    for (const auto& each : invocation.spawned) items += each.entry.count;
    if (invocation.outcome.failed()) invocation.job.fail(invocation.outcome);
    if (HasTraits<Handler> && invocation.refusals.has_unread())
      invocation.job.fail(wire::Outcome::refusal(Status::TooManySends));
    if (!context.is_leader()) invocation.job.add_items(items);
    context.sync();
    if (context.is_leader()) invocation.job.finish_item(items);
  }

  // An item counts as one failure, however many of its threads fail it. At block scope, the Worker
  // counts it after the workers' barrier.
  PERCH_DEVICE void combine_outcomes(wire::Outcome own) const {
    if constexpr (scope == Scope::Thread) {
      count_failure(own, block_.checkpoint());
    } else if constexpr (scope == Scope::Block) {
      if (own.failed()) record<scope>(block_.shared().outcome, own);
    } else if (thread_.warp_any(own.failed())) {
      const wire::Outcome all{
          thread_.warp_reduce(own.bits, [](std::uint64_t a, std::uint64_t b) { return greatest(a, b); })};
      if (thread_.lane() == 0) count_failure(all, block_.checkpoint());
    }
  }

  PERCH_DEVICE void count_refusals(SpawnRefusals refusals) const {
    if (refusals.count() == 0) [[likely]]
      return;
    BlockRef<std::uint64_t>(deques_.shared().spawns_refused).fetch_add(refusals.count());
    if (refusals.has_unread()) BlockRef<std::uint32_t>(deques_.shared().has_dropped_work).store(1);
  }

  const Block<Handler>& block_;
  const LaunchContext& thread_;
  const PriorityDeques<Payload>& deques_;
  const WorkerGroup& workers_;
};

}  // namespace perch::detail
