// Runs the handler for the message in an RxSlot, by presenting that to the Dispatcher as a Stage of one.
#pragma once

#include "perch/detail/kernel/grid/broadcast.hpp"
#include "perch/detail/kernel/k2k/rx_slot.hpp"

namespace perch::detail {

// How many types a slot can hold. A handler that may send can have asked, and so can get an Unanswered that
// it does not accept.
template <class Handler, class Traits = HandlerTraits<Handler>>
inline constexpr std::size_t slot_types =
    Traits::count + (Traits::max_sends > 0 && Traits::template find<Unanswered>() == wire::max_types ? 1 : 0);

// Every thread of one group calls this, with the slot's `type`. Except at grid scope, that is from `First` up
// to `End`. A block barrier must come before the group's next message.
template <class Handler, std::size_t First = 0, std::size_t End = slot_types<Handler>>
PERCH_DEVICE void dispatch_slot(const Block<Handler>& block, RxSlotView<Handler> slot, std::uint32_t type,
                                SendState<scope_of<Handler>()> sends) {
  using Traits = HandlerTraits<Handler>;
  constexpr bool is_grid = Block<Handler>::is_grid;

  wire::RxSlot& received = slot.header();
  wire::Header header = wire::Header::make(is_grid && type < Traits::count ? type : 0,
                                           received.header.bytes(), wire::ReplyMode::Completion);
  const Stage stage{&header, &received.outcome,
                    slot.is_in_payload_slot(type) ? received.payload : slot.inline_message(),
                    slot.short_reply(), slot.long_reply(received.token)};
  sends.token = received.token;
  const Dispatcher<Handler> dispatcher(block);
  const Tracer<Handler> tracer(block);
  const std::uint64_t began = tracer.begin();
  if constexpr (!is_grid)
    dispatcher.template handle_one_of<End, First>(type, stage, 0, sends);
  else if (type < Traits::count)
    GridBroadcast<Handler>(block).lead(stage, 0, false, sends);
  else
    dispatcher.drop_unanswered(received.outcome);
  tracer.handled_in_slot(tracer.finish(began, header, received.outcome), slot.poller(), received, type);
}

}  // namespace perch::detail
