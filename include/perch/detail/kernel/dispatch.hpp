// Calls the handler's overload for one staged message, and puts its result where the reply belongs.
#pragma once

#include "perch/detail/kernel/block.hpp"
#include "perch/detail/kernel/invocation.hpp"

namespace perch::detail {

// A group is the threads that handle one message: a thread, a warp, the block or the grid, by the Scope.
template <class Handler>
class Dispatcher {
  using Traits = HandlerTraits<Handler>;
  static constexpr Scope scope = Traits::scope;

 public:
  PERCH_DEVICE explicit Dispatcher(const Block<Handler>& block) : block_(block), thread_(block.thread) {}

  // These return how many groups the block has, and which of them this thread is in. At serial scope the
  // whole block makes the calls of one group, and only its first thread runs the handler.
  [[nodiscard]] PERCH_DEVICE unsigned group_count() const {
    return handles_in_order(scope) ? 1 : scope == Scope::Warp ? thread_.warp_count() : thread_.block_size();
  }
  [[nodiscard]] PERCH_DEVICE unsigned group_rank() const {
    return handles_in_order(scope) ? 0 : scope == Scope::Warp ? thread_.warp_rank() : thread_.thread_rank();
  }

  // Every thread of one group calls this. A block barrier must come before the group's next message.
  PERCH_DEVICE void handle(const Stage& stage, std::uint32_t index,
                           const SendState<scope>& sends = {}) const {
    handle_one_of<Traits::count>(stage.headers[index].type(), stage, index, sends);
  }

  // Does the same for a `type` below `Types`. A type past the handler's own is an Unanswered.
  template <std::size_t Types, std::size_t Type = 0>
  PERCH_DEVICE void handle_one_of(std::uint32_t type, const Stage& stage, std::uint32_t index,
                                  const SendState<scope>& sends) const {
    if constexpr (Type + 1 < Types) {
      if (type != Type) return handle_one_of<Types, Type + 1>(type, stage, index, sends);
    }
    if constexpr (Type < Traits::count)
      handle_as<typename Traits::template Message<Type>, typename Traits::template Reply<Type>>(stage, index,
                                                                                                sends);
    else
      drop_unanswered(stage.outcomes[index]);
  }

  // An Unanswered that the handler does not accept counts as a failure.
  PERCH_DEVICE static void drop_unanswered(wire::Outcome& outcome) {
    BlockRef<std::uint64_t>(outcome.bits).store(wire::Outcome::refusal(Status::NoReply).bits);
  }

 private:
  template <class Message, class Reply>
  PERCH_DEVICE void handle_as(const Stage& stage, std::uint32_t index, SendState<scope> sends) const {
    if (scope == Scope::Serial && thread_.thread_rank() != 0) return;
    constexpr TypeInfo reply_type = MessageTraits<Reply>::info;
    constexpr bool returns_span = reply_type.is_span;
    const bool has_own_slot =
        HasK2k<Handler> && !reply_type.fits(wire::max_packet_bytes) && stage.long_reply != nullptr;
    const wire::Header header = stage.headers[index];
    const std::span<std::byte> slot(has_own_slot ? stage.long_reply : block_.queue.reply_slot(header),
                                    returns_span ? block_.params.queue.max_span_bytes : 0);
    sends.quota.limit = sends_of<Handler, Message>();
    sends.reply = reply_type;
    Context<Handler> context(thread_, block_.params.workspace,
                             {&stage.outcomes[index], &block_.checkpoint(), slot, sends, &block_,
                              number_in<Message>(typename Handler::Accepts())});
    const Message& message =
        view<Message>(stage.messages + std::size_t{index} * block_.queue.message_stride(), header);
    StateOf<Handler>& state = block_.state();

    if constexpr (is_server_call<Message>) {
      const CallWriter<void> call(message.responder);
      if (!may_start<scope>(context, call, sends.place.is_packet())) return;
      context.invocation_.server_call = call.handle();
    }
    if constexpr (std::is_void_v<Reply>) {
      state(context, message);
    } else if constexpr (returns_span) {
      const Reply reply = state(context, message);
      // Once the token has been passed on, the slot belongs to another handler.
      const std::size_t bytes = context.invocation_.has_passed_token ? 0 : reply.size_bytes();
      store_span(context, {reinterpret_cast<const std::byte*>(reply.data()), bytes}, slot,
                 stage.outcomes[index]);
    } else {
      const Reply reply = state(context, message);
      if (!context.is_leader() || context.invocation_.has_passed_token) return;
      const bool is_staged = reply_type.bytes <= wire::max_staged_bytes && !has_own_slot;
      new (is_staged ? stage.replies + index * HostQueue<Handler>::staged_reply_stride : slot.data())
          Reply(reply);
      if (has_own_slot)
        record<scope>(stage.outcomes[index], wire::Outcome::make(wire::Outcome::Kind::Replied, sizeof reply));
    }
  }

  template <class Message>
  PERCH_DEVICE static std::conditional_t<MessageTraits<Message>::info.is_span, Message, const Message&> view(
      const std::byte* bytes, wire::Header header) {
    using Element = typename MessageTraits<Message>::Element;
    if constexpr (MessageTraits<Message>::info.is_span) {
      return {as<Element>(bytes), header.bytes() / sizeof(Element)};
    } else {
      return *as<Element>(bytes);
    }
  }

  // Copies the span that the leader returned to the reply's slot, before the next message can change the
  // memory that it points to.
  PERCH_DEVICE void store_span(const Context<Handler>& context, std::span<const std::byte> own,
                               std::span<std::byte> slot, wire::Outcome& outcome) const {
    if constexpr (scope == Scope::Grid) {
      // The span may lie in the leader's shared memory, so only the leader's block copies it.
      context.sync();
      if (context.block_rank() != 0) return;
    }
    const std::span<const std::byte> reply = from_leader(context, own);
    const bool fits = reply.size() <= slot.size();
    const auto bytes = static_cast<std::uint32_t>(reply.size());
    if (context.is_leader()) {
      const wire::Outcome result = fits ? wire::Outcome::make(wire::Outcome::Kind::Replied, bytes)
                                        : wire::Outcome::refusal(Status::ReplyTooLarge);
      // Every `fail` of the group came before the barrier, and an atomic maximum in shared memory is a slow
      // loop.
      if constexpr (scope == Scope::Grid)
        record<scope>(outcome, result);
      else
        outcome.bits = greatest(outcome.bits, result.bits);
    }
    if (!fits || reply.data() == slot.data()) return;
    const auto offset =
        reinterpret_cast<std::uintptr_t>(reply.data()) - reinterpret_cast<std::uintptr_t>(slot.data());
    if (offset >= slot.size()) {
      ThreadGroup{context.rank(), scope == Scope::Grid ? context.block_size() : context.size()}.copy(
          reply.data(), slot.data(), bytes);
    } else if (context.is_leader()) {
      // The span overlaps the slot, so only a forward copy by one thread is safe.
      for (std::uint32_t at = 0; at < bytes; ++at) slot[at] = reply[at];
    }
  }

  // Broadcasts the leader's span. The barrier also makes the group's stores to it visible to the whole group.
  [[nodiscard]] PERCH_DEVICE std::span<const std::byte> from_leader(const Context<Handler>& context,
                                                                    std::span<const std::byte> own) const {
    if constexpr (scope == Scope::Block || scope == Scope::Grid) {
      wire::BlockShared& shared = block_.shared();
      if (context.is_leader()) {
        shared.span = own.data();
        shared.span_bytes = own.size();
      }
      context.sync_block();
      return {shared.span, shared.span_bytes};
    } else if constexpr (scope == Scope::Warp) {
      context.sync();
      return context.shuffle(own, 0);
    } else {
      return own;
    }
  }

  const Block<Handler>& block_;
  const LaunchContext& thread_;
};

}  // namespace perch::detail
