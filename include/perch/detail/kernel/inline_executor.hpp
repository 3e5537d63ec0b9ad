// The executor of a kernel without the scheduler: the whole block waits for a batch of messages, and runs
// their handlers itself. At grid scope, block 0 does that, and broadcasts each message to the other blocks.
//
// A batch is one of three things: the message in the doorbell's packet, as much of the input ring's backlog
// as fits `batch_ticks`, or the K2K messages that one round of polling found.
#pragma once

#include "perch/detail/kernel/grid/broadcast.hpp"
#include "perch/detail/kernel/host/doorbell_poller.hpp"
#include "perch/detail/kernel/host/reply_writer.hpp"
#include "perch/detail/kernel/host/ring_reader.hpp"
#include "perch/detail/kernel/k2k/receive_loop.hpp"

namespace perch::detail {

// Every thread of the block makes each call.
template <class Handler>
class InlineExecutor {
  static constexpr Scope scope = scope_of<Handler>();

 public:
  PERCH_DEVICE explicit InlineExecutor(const Block<Handler>& block)
      : block_(block), thread_(block.thread), send_counters_(block.thread, block.k2k), replies_(block) {}

  PERCH_DEVICE void run(const Lease& lease, RingCursor& cursor) {
    if constexpr (scope != Scope::Grid) {
      serve(lease, cursor);
    } else if (block_.has_queues()) {
      serve(lease, cursor);
      broadcast().stop_followers();
    } else {
      broadcast().follow();
    }
  }

 private:
  PERCH_DEVICE void serve(const Lease& lease, RingCursor& cursor) {
    if constexpr (HasK2k<Handler>) {
      // The receive loop handles K2K messages and the host's lone ones. It returns when the host has a
      // backlog.
      const ReceiveLoop<Handler> links(block_, send_counters_);
      links.begin_epoch(lease, cursor.next);
      while (const std::uint32_t backlog = links.serve(cursor)) serve_backlog(backlog, cursor);
      links.end_epoch(cursor.next);
    } else {
      serve_host(lease, cursor);
    }
  }

  // The first warp polls the doorbell while the others wait at the barrier.
  PERCH_DEVICE void serve_host(const Lease& lease, RingCursor& cursor) {
    for (DoorbellPoller<Handler> poller(block_, lease);;) {
      if (thread_.block_any(in_first_warp() && poller.await_batch(cursor))) {
        serve_packet(cursor);
      } else if (const std::uint32_t backlog = block_.shared().backlog; backlog > 0) {
        serve_backlog(backlog, cursor);
      } else {
        return;
      }
    }
  }

  PERCH_DEVICE void serve_packet(RingCursor& cursor) {
    wire::BlockShared& shared = block_.shared();
    const bool is_in_place = !block_.queue.stages_messages() && shared.header.is_in_ring();
    const Stage stage{&shared.header, &shared.outcome,
                      is_in_place ? block_.queue.message_at(cursor.slot) : block_.packet_message(),
                      shared.reply.data()};
    wire::TraceRecord record{};
    if (dispatcher().group_rank() == 0) record = handle(stage, {BatchPlace::Source::Packet, cursor.next});
    thread_.sync_block();
    if (in_first_warp()) {
      replies_.finish_packet(stage, cursor.next + 1);
      if constexpr (scope == Scope::Grid) broadcast().release_deferred();
      // The record crosses the bus after the reply, so that the reply's release does not wait for it.
      if (dispatcher().group_rank() == 0) tracer().handled_from_host(record, cursor.next);
    }
    cursor = block_.queue.advanced(cursor, 1);
  }

  // The release that ends a batch is its most expensive step, so one batch refills the staging buffer many
  // times. It ends early if the buffer holds a call, because the call's completion is made from that buffer.
  PERCH_DEVICE void serve_backlog(std::uint32_t backlog, RingCursor& cursor) {
    const RingReader<Handler> ring(block_);
    const std::uint64_t batch_ends = block_.shared().batch_ends;
    for (auto ahead = ring.prefetch(cursor.slot, backlog);;) {
      const std::uint32_t staged = ahead.count;
      const Stage stage = ring.stage(ahead);
      // At thread scope, the next messages cross the bus while these are handled. Handlers of wider scope
      // take far longer than that read, and have better use for the registers.
      if constexpr (scope == Scope::Thread)
        ahead = ring.prefetch(block_.queue.advanced(cursor, staged).slot, backlog - staged);
      thread_.sync_block();

      std::uint32_t done = 0;
      bool late = false;
      while (done < staged && !late) {
        const std::uint32_t index = done + dispatcher().group_rank();
        const BatchPlace place{BatchPlace::Source::Backlog, cursor.next, done, index,
                               least(dispatcher().group_count(), staged - done)};
        if (index < staged) tracer().handled_from_host(handle(stage, place), cursor.next + index);
        done = least(done + dispatcher().group_count(), staged);
        late = thread_.block_any(thread_.thread_rank() == 0 && thread_.ticks() >= batch_ends);
      }

      cursor = block_.queue.advanced(cursor, done);
      backlog -= done;
      if constexpr (scope != Scope::Thread) ahead = ring.prefetch(cursor.slot, late ? 0 : backlog);
      replies_.store(block_.threads(), stage, done);
      const unsigned rank = thread_.thread_rank();
      const bool has_call = thread_.block_any(rank < done && stage.headers[rank].is_call());
      if (has_call || late || backlog == 0) {
        if (in_first_warp()) replies_.finish_batch(stage, has_call ? done : 0, cursor.next);
        return;
      }
    }
  }

  // Handles one staged message from the host, and returns its record if the kernel is traced.
  [[nodiscard]] PERCH_DEVICE wire::TraceRecord handle(const Stage& stage, BatchPlace place) {
    const std::uint32_t index = place.index;
    const std::uint64_t began = tracer().begin();
    SendState<scope> sends;
    if constexpr (HasK2k<Handler>) {
      const wire::Header header = stage.headers[index];
      sends = send_counters_.next(header.is_call() ? block_.queue.token_of(header) : wire::ReplyToken());
      sends.can_be_forwarded = header.reply_mode() != wire::ReplyMode::OutputRing;
    }
    sends.place = place;
    if constexpr (scope == Scope::Grid)
      broadcast().lead(stage, index, place.is_packet(), sends);
    else
      dispatcher().handle(stage, index, sends);
    return tracer().finish(began, stage.headers[index], stage.outcomes[index]);
  }

  [[nodiscard]] PERCH_DEVICE Tracer<Handler> tracer() const { return Tracer<Handler>(block_); }
  [[nodiscard]] PERCH_DEVICE Dispatcher<Handler> dispatcher() const { return Dispatcher<Handler>(block_); }
  [[nodiscard]] PERCH_DEVICE GridBroadcast<Handler> broadcast() const {
    return GridBroadcast<Handler>(block_);
  }
  [[nodiscard]] PERCH_DEVICE bool in_first_warp() const { return thread_.warp_rank() == 0; }

  const Block<Handler>& block_;
  const LaunchContext& thread_;
  SendCounters<scope> send_counters_;
  ReplyWriter<Handler> replies_;
};

}  // namespace perch::detail
