// The state behind a Context: what one call of a handler needs to fail and send.
#pragma once

#include "perch/detail/kernel/host/call_writer.hpp"
#include "perch/detail/kernel/k2k/link_writer.hpp"
#include "perch/detail/kernel/k2k/send_state.hpp"
#include "perch/detail/kernel/status.hpp"
#include "perch/detail/kernel/tracer.hpp"
#include "perch/detail/kernel/trap.hpp"
#include "perch/detail/meta/handler_traits.hpp"

namespace perch::detail {

// Any thread of a group may call this. The greatest outcome wins.
template <Scope Who>
PERCH_DEVICE void record(wire::Outcome& outcome, wire::Outcome value) {
  constexpr MemoryScope reach = Who == Scope::Grid ? MemoryScope::Device : MemoryScope::Block;
  AtomicRef<std::uint64_t, reach>(outcome.bits).fetch_max(value.bits);
}

// The handling of a message.
//
// A `fail` and a `forward` are ordered by their atomics on the group's SendQuota. If the `fail` is first, the
// `forward` keeps the ReplyToken here, and whoever waits gets the failure. Otherwise the outcome Forwarded
// replaces the failure. So with K2K the first `fail` counts the message itself, and a handler that never
// fails has no code for any of this.
//
// At grid scope only block 0 has the links and the quota, so only its threads can send. There a `forward`
// reads the grid's outcome to learn of a `fail`, and the GridBroadcast counts the failure after the handler.
template <class Handler>
struct Invocation {
  static constexpr Scope scope = scope_of<Handler>();
  static constexpr bool is_grid = scope == Scope::Grid;
  using Item = Nothing;

  PERCH_DEVICE void fail(wire::Outcome failure) {
    record<scope>(*outcome, failure);
    end_server_call(failure);
    if constexpr (HasK2k<Handler>) count_once(failure);
    // A message-only cluster's barrier does not release this; see grid/broadcast.hpp.
    if constexpr (is_grid && ordering_of<Handler>() == Ordering::MessageOnly)
      fence(std::memory_order::release);
  }

  template <class Message, class Senders = OneThread>
  PERCH_DEVICE Status send(DestinationId to, const Message& message, SendMode mode, Senders senders = {}) {
    wire::ReplyToken none{};
    return send_with(none, to, message, mode, senders);
  }

  template <class Message, class Senders = OneThread>
  PERCH_DEVICE Status send_with(wire::ReplyToken& token, DestinationId to, const Message& message,
                                SendMode mode, Senders senders = {}) {
    static_assert(HasK2k<Handler>,
                  "perch: to send to kernels, a handler declares max_sends; add perch::MaxSends{n} to its "
                  "PERCH_TRAITS");
    constexpr bool is_ordered = ordering_of<Handler>() == Ordering::ReleaseAcquire;
    if (is_grid && backend::block_idx().x != 0) {
      if (senders.group().rank == 0) sends.k2k.followers_refused().fetch_add(1);
      return Status::InvalidState;
    }
    // Reserving first lets that atomic overlap the route lookup.
    const Reservation reservation{senders.once([&] { return sends.quota.reserve(); }), sends.quota.limit};
    auto observer = Tracer<Handler>(*block).send_observer();
    using Writer = LinkWriter<Senders, is_ordered, !Scheduled<Handler>, decltype(observer)>;
    const Status status =
        Writer(sends.k2k, senders, observer).send(to, message, {mode, token, reservation, sends.prepared});
    if (status != Status::Ok && senders.group().rank == 0) {
      sends.quota.refund();
      BlockRef<std::uint32_t>(sends.k2k.shared().refused).fetch_add(1);
    }
    return status;
  }

  // The leader calls this to send a message that carries the current one's ReplyToken.
  template <class Message>
  PERCH_DEVICE void forward(DestinationId to, const Message& message, TypeInfo reply) {
    const bool is_owed = sends.token.is_owed();
    if (is_grid && is_owed && wire::Outcome{AtomicRef(outcome->bits).load()}.failed())
      static_cast<void>(sends.quota.mark_failed());
    const Status status =
        !sends.can_be_forwarded ? Status::InvalidState
        : is_owed && (sends.reply.bytes != reply.bytes || sends.reply.is_span != reply.is_span)
            ? Status::WrongType
            : send_with(sends.token, to, message, {is_owed ? SendKind::Forward : SendKind::Send, reply});
    sends.can_be_forwarded = false;
    if (status != Status::Ok) {
      record<scope>(*outcome, wire::Outcome::refusal(status));
      if constexpr (is_server_call<Message>)
        CallWriter<void>(message.responder).end(wire::Outcome::refusal(status));
      else
        end_server_call(wire::Outcome::refusal(status));
      if (has_passed_token) count_once(wire::Outcome::refusal(status));
    } else if (sends.token.is_owed()) {
      // This outcome is greater than any other, so a plain store has the same effect as `record`.
      BlockRef<std::uint64_t>((is_grid ? sends.staged_outcome : outcome)->bits)
          .store(wire::Outcome::make(wire::Outcome::Kind::Forwarded, 0).bits);
      has_passed_token = true;
    }
  }

  PERCH_DEVICE void count_once(wire::Outcome failure) {
    if (!is_grid && sends.quota.mark_failed()) count_failure(failure, *checkpoint);
  }

  PERCH_DEVICE void end_server_call([[maybe_unused]] wire::Outcome failure) const {
    if constexpr (TakesServerCalls<Handler>) CallWriter<void>(server_call).end(failure);
  }

  wire::Outcome* outcome = nullptr;
  wire::BlockCheckpoint* checkpoint = nullptr;
  std::span<std::byte> reply_slot;
  SendState<scope> sends;
  const Block<Handler>* block = nullptr;
  std::uint32_t type = 0;
  bool has_passed_token = false;
  // This is empty unless the message is a ServerCall.
  std::conditional_t<TakesServerCalls<Handler>, wire::CallHandle, Nothing> server_call{};
};

}  // namespace perch::detail
