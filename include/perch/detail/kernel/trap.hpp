// Tells the host where a handler is about to trap, and first answers the messages that its block has finished
// in the same batch. Only a handler that calls Context::trap has this code. protocol/block_status.hpp has the
// format.
#pragma once

#include "perch/detail/kernel/host/reply_writer.hpp"
#include "perch/detail/kernel/k2k/send_state.hpp"

namespace perch::detail {

// Any number of threads may call this at once, because all write the same replies. None waits for another. A
// barrier has followed the finished messages, and the block cannot pass the next one without this thread.
template <class Handler>
PERCH_DEVICE void report_trap(const Block<Handler>& block, const BatchPlace& place, std::uint32_t type) {
  using Knowledge = wire::TrapSite::Knowledge;
  if (place.source == BatchPlace::Source::Backlog) {
    const wire::SharedLayout& layout = block.params.shared;
    std::byte* const shared = backend::shared_memory();
    const Stage stage{as<wire::Header>(shared + layout.headers), as<wire::Outcome>(shared + layout.outcomes),
                      nullptr, shared + layout.replies};
    ReplyWriter<Handler>::finish_alone(block, stage, place.done, place.first + place.done);
  }
  const Knowledge knowledge = place.source != BatchPlace::Source::Unknown ? Knowledge::Message
                              : block.has_queues()                        ? Knowledge::Progress
                                                                          : Knowledge::Block;
  block.status().trapped(wire::TrapSite::make(knowledge,
                                              static_cast<std::uint32_t>(block.thread.block_rank()), type,
                                              place.index - place.done, place.started));
  fence<MemoryScope::System>(std::memory_order::seq_cst);
}

}  // namespace perch::detail
