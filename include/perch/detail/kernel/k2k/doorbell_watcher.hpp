// Lets the first warp of a block with K2K poll the doorbell between its polls of the links, and turns a
// packet there into a message in an RxSlot. protocol/host_queue.hpp has the invariants.
//
// A load across the bus takes five times as long as one from L2, and a warp's later loads wait behind it. A
// warp of its own would not help, because the handler needs every warp. So there are three methods.
//  - Copy brings the doorbell to shared memory asynchronously. It is used wherever the backend has it.
//  - Load is a little faster, so a block that no link can reach uses it. Without copies, so does a block
//    whose latest messages came from the host.
//  - None leaves the doorbell to the Arbiter. It is for any other block, and for one with fewer threads than
//    the doorbell has words.
//
// A copy in flight delays a fence of the block by about 0.35 µs. So a block that is busy with its links
// starts one at intervals, and looks at it between messages. The interval is shortest after a message from
// the host, and grows with each such poll that finds no news. In the FastLoop, a block that is idle, or has
// had a message from the host among its latest, starts the next copy as soon as the last is done.
//
// A copy can be older than what the block already knows. The control word and the tail only grow, so only a
// greater value is new.
#pragma once

#include "perch/backend/async_copy.hpp"
#include "perch/detail/kernel/host/doorbell_packet.hpp"
#include "perch/detail/kernel/k2k/rx_slot.hpp"
#include "perch/detail/kernel/tracer.hpp"

namespace perch::detail {

// Every lane of the first warp makes each call, unless its comment says otherwise.
template <class Handler>
class DoorbellWatcher {
  using Doorbell = wire::Doorbell;
  using Packet = DoorbellPacket<Handler>;

 public:
  // The enums have the width of a register, which spares nvcc a conversion at each use.
  // NOLINTBEGIN(performance-enum-size)
  enum class Method : std::uint32_t { None, Load, Copy };
  // `Other` is anything that the Arbiter must see: a backlog, or a new control word.
  enum class Found : std::uint32_t { Nothing, Packet, Other };
  // NOLINTEND(performance-enum-size)

  [[nodiscard]] PERCH_DEVICE static Method method_for(const Block<Handler>& block, bool follows_host) {
    if (!has_enough_threads(block.thread)) return Method::None;
    if (has_no_live_link(block.k2k)) return Method::Load;
    return backend::has_async_copy() ? Method::Copy : follows_host ? Method::Load : Method::None;
  }

  // One thread calls this, before a barrier.
  PERCH_DEVICE static void begin_epoch(const Block<Handler>& block) {
    const auto now = static_cast<std::uint32_t>(block.k2k.shared().arbiter.now);
    block.fast_loop().copies = {0, 0, now, longest_interval(block.k2k)};
    if (backend::has_async_copy()) copy_of(block).initialise();
  }

  // The warp waits here because a copy must not outlive the shared memory that it writes. It takes no longer
  // than a load.
  PERCH_DEVICE static void end_epoch(const Block<Handler>& block) {
    const wire::DoorbellCopies& copies = block.fast_loop().copies;
    if (copies.started == copies.done) return;
    while (!copy_of(block).is_done(copies.done)) {
    }
  }

  // One thread calls this before each FastLoop.
  PERCH_DEVICE static void begin_loop(const Block<Handler>& block, RingCursor cursor) {
    wire::FastLoopShared& shared = block.fast_loop();
    shared.next_host_message = cursor.next;
    shared.next_host_slot = cursor.slot;
    shared.is_idle = block.k2k.shared().arbiter.reported_stall && !block.k2k.shared().arbiter.has_run_batch;
  }

  // One thread calls this for each message or batch from the host.
  PERCH_DEVICE static void note_host_message(const Block<Handler>& block) {
    block.fast_loop().copies.busy_interval = shortest_interval(block.k2k);
  }

  PERCH_DEVICE DoorbellWatcher(const Block<Handler>& block, std::uint32_t lane)
      : block_(block), thread_(block.thread), lane_(lane) {}

  [[nodiscard]] PERCH_DEVICE Method method() const { return method_; }
  [[nodiscard]] PERCH_DEVICE bool expects_host() const {
    return arbiter().host_recency > 0 || shared().is_idle;
  }
  // While `expects_host`, one lane must call this after each message from a link.
  PERCH_DEVICE void note_link_message() const {
    if (arbiter().host_recency > 0) --arbiter().host_recency;
    shared().is_idle = false;
  }

  // Chooses the method. If a copy is wanted and none is in flight, it starts one.
  PERCH_DEVICE void prepare(bool wants_copy) {
    method_ = uniform(thread_, method_for(block_, arbiter().follows_host()));
    copies_done_ = copies().done;
    if (method_ == Method::Copy && thread_.warp_any(wants_copy)) start_copy_if_none();
  }

  // Returns whether `read` may find anything, without waiting. The lanes may disagree, so the caller votes.
  [[nodiscard]] PERCH_DEVICE bool is_ready() const {
    const bool has_copy = backend::has_async_copy() && copy_of(block_).is_done(copies_done_);
    return method_ == Method::Load || (method_ == Method::Copy && has_copy);
  }

  // `now` is the low half of the clock. The lanes may disagree, so the caller votes.
  [[nodiscard]] PERCH_DEVICE bool is_busy_poll_due(std::uint32_t now) const {
    const wire::DoorbellCopies latest = copies();
    const bool is_due =
        either(latest.started != latest.done, now - latest.started_at >= latest.busy_interval);
    return is_due && backend::has_async_copy() && has_enough_threads(thread_);
  }

  // A busy block calls this between messages whenever it is due. It starts a copy or looks at one, and never
  // waits. If the copy has news, this returns true, and leaves it for `read` or `pass_copy_to_arbiter`.
  [[nodiscard]] PERCH_DEVICE bool poll_while_busy() {
    copies_done_ = copies().done;
    if (start_copy_if_none() || !thread_.warp_all(copy_of(block_).is_done(copies_done_))) return false;
    if (thread_.warp_any(copied_word() > latest_known())) return true;
    thread_.sync_warp();
    retire_copy();
    const std::uint32_t growth = shortest_interval(block_.k2k) / polls_to_double_interval;
    if (lane_ == 0)
      copies().busy_interval = least(copies().busy_interval + growth, longest_interval(block_.k2k));
    return false;
  }
  PERCH_DEVICE void pass_copy_to_arbiter() {
    thread_.sync_warp();
    pass_to_arbiter(copied_word());
    retire_copy();
  }

  // Reads the doorbell, or its copy, and moves a packet that it finds there to the slot. A load takes as long
  // as several polls of a link, so this subtracts those from `polls_left`, but leaves at least 1.
  [[nodiscard]] PERCH_DEVICE Found read(RxSlotView<Handler> slot, std::uint32_t& polls_left) {
    constexpr std::uint32_t polls_per_load = 6;
    const std::uint64_t known = latest_known();
    const WordPattern packet = Packet::pattern(lane_, shared().next_host_message, arbiter().control);
    std::uint64_t word = 0;
    if (method_ == Method::Load) {
      const bool waits = thread_.warp_all(has_no_live_link(block_.k2k));
      do {
        word = SystemRef<std::uint64_t>(block_.queue.doorbell().words[Packet::word_of(lane_)]).load();
        polls_left -= least(polls_left - 1, polls_per_load);
      } while (!thread_.warp_any(word > known) && waits && polls_left > 1);
    } else if (thread_.warp_all(is_ready())) {
      word = copied_word();
      retire_copy();
      if (thread_.warp_all(word <= known && expects_host())) start_copy();
    }
    if (!thread_.warp_any(word > known)) return Found::Nothing;

    const wire::Header header{thread_.shuffle(word, Doorbell::packet_word)};
    // Only the ring's path serves the output ring.
    const bool is_packet =
        thread_.warp_all(packet.matches(word) && header.reply_mode() != wire::ReplyMode::OutputRing);
    thread_.sync_warp();
    if (!is_packet) {
      pass_to_arbiter(word);
      return Found::Other;
    }
    stage(slot, header, word);
    return Found::Packet;
  }

  // This follows the handler of a packet, and a barrier. It replies, unless another handler will, and tells
  // the host. A failure is published before either.
  PERCH_DEVICE void finish(RxSlotView<Handler> slot) const {
    const wire::Outcome outcome = slot.header().outcome;
    const wire::ReplyToken token = slot.header().token;
    const bool replies = token.is_owed() && !outcome.is_forwarded();
    if (!replies || outcome.failed() || (has_long_messages && shared().is_in_ring)) {
      if (lane_ == 0 && outcome.failed()) {
        if (!outcome.is_forwarded()) count_failure<true>(outcome, block_.checkpoint());
        if (block_.checkpoint().failures > 0) block_.status().failures(block_.checkpoint());
      }
      thread_.sync_warp();
      fence<MemoryScope::System>(std::memory_order::release);
    }
    if (replies) slot.reply(token, outcome, {lane_, thread_.lane_count()});
    if (lane_ != 0) return;
    const RingCursor cursor = block_.queue.advanced({shared().next_host_message, shared().next_host_slot}, 1);
    block_.status().handled(cursor.next);
    shared().next_host_message = cursor.next;
    shared().next_host_slot = cursor.slot;
    arbiter().tail = greatest(arbiter().tail, cursor.next);
    arbiter().host_recency = wire::max_host_recency;
    note_host_message(block_);
  }

 private:
  static constexpr bool has_long_messages = sizes_for<Handler>.has_long_messages;
  static constexpr std::uint32_t polls_to_double_interval = 8;  // From the shortest. It grows linearly.

  [[nodiscard]] PERCH_DEVICE static bool has_no_live_link(const K2kView& k2k) {
    const auto is_empty = [&](std::uint32_t link) {
      return !k2k.may_have_message(link, k2k.rx()[link].position);
    };
    return k2k.counts().rx_endpoints == wire::own_links && is_empty(wire::self_link) &&
           is_empty(wire::reply_link);
  }

  [[nodiscard]] PERCH_DEVICE static bool has_enough_threads(const LaunchContext& thread) {
    return thread.block_size() >= Packet::words;
  }

  [[nodiscard]] PERCH_DEVICE static std::uint32_t shortest_interval(const K2kView& k2k) {
    return static_cast<std::uint32_t>(k2k.params().publish_ticks);
  }
  [[nodiscard]] PERCH_DEVICE static std::uint32_t longest_interval(const K2kView& k2k) {
    return 8 * shortest_interval(k2k);
  }

  [[nodiscard]] PERCH_DEVICE static backend::AsyncCopy copy_of(const Block<Handler>& block) {
    wire::FastLoopShared& shared = block.fast_loop();
    return {&shared.copy_barrier, reinterpret_cast<std::uint64_t*>(&block.queue.doorbell()),
            shared.doorbell.data(), sizeof shared.doorbell};
  }
  [[nodiscard]] PERCH_DEVICE wire::FastLoopShared& shared() const { return block_.fast_loop(); }
  [[nodiscard]] PERCH_DEVICE wire::DoorbellCopies& copies() const { return shared().copies; }
  [[nodiscard]] PERCH_DEVICE wire::ArbiterState& arbiter() const { return block_.k2k.shared().arbiter; }

  // Returns the greatest value of this lane's word of the doorbell that is not news.
  [[nodiscard]] PERCH_DEVICE std::uint64_t latest_known() const {
    const std::uint64_t control = arbiter().control;
    const std::uint64_t tail = wire::tail_value(arbiter().tail, true);
    return lane_ == Doorbell::control_word ? control
           : lane_ == Doorbell::tail_word  ? tail
                                           : ~std::uint64_t{0};
  }

  PERCH_DEVICE void start_copy() const {
    thread_.sync_warp();
    if (lane_ != 0) return;
    copy_of(block_).start();
    copies().started = copies_done_ + 1;
    copies().started_at = static_cast<std::uint32_t>(thread_.ticks());
  }
  // Returns whether it started one.
  PERCH_DEVICE bool start_copy_if_none() const {  // NOLINT(modernize-use-nodiscard)
    const bool has_none = thread_.warp_all(copies().started == copies_done_);
    if (has_none) start_copy();
    return has_none;
  }
  [[nodiscard]] PERCH_DEVICE std::uint64_t copied_word() const {
    return shared().doorbell[Packet::word_of(lane_)];
  }
  PERCH_DEVICE void retire_copy() {
    if (++copies_done_; lane_ == 0) copies().done = copies_done_;
  }

  PERCH_DEVICE void pass_to_arbiter(std::uint64_t word) const {
    if (lane_ == Doorbell::control_word) {
      arbiter().control = greatest(arbiter().control, word);
      arbiter().busy_until = 0;
    }
    if (lane_ == Doorbell::tail_word) arbiter().tail = greatest(arbiter().tail, wire::published_by(word));
  }

  PERCH_DEVICE void stage(RxSlotView<Handler> slot, wire::Header header, std::uint64_t word) const {
    const bool is_in_ring = has_long_messages && header.is_in_ring();
    if (RxSlotView<Handler>::is_ordered || is_in_ring || sizes_for<Handler>.has_long_replies) {
      fence<MemoryScope::System>(std::memory_order::acquire);
      thread_.sync_warp();
    }
    const bool is_inline = !slot.is_in_payload_slot(header.type());
    std::byte* const body = is_inline ? slot.inline_message() : block_.shared().message.data();
    if (!is_in_ring)
      Packet::store_body(lane_, word, body, header.bytes());
    else if (is_inline)
      Packet::fetch_body(block_, header, shared().next_host_slot, body);
    if (lane_ != 0) return;
    wire::RxSlot& received = slot.header();
    received.outcome = {};
    if (!is_inline) received.payload = is_in_ring ? block_.queue.message_at(shared().next_host_slot) : body;
    received.header = wire::PacketHeader::make(header.type(), header.bytes());
    received.token = header.is_call() ? block_.queue.token_of(header) : wire::ReplyToken();
    if constexpr (has_long_messages) shared().is_in_ring = is_in_ring;
    if constexpr (Traced<Handler>)
      Tracer<Handler>(block_).expect_from_host(slot.poller(), shared().next_host_message);
  }

  const Block<Handler>& block_;
  const LaunchContext& thread_;
  std::uint32_t lane_;
  Method method_ = Method::None;
  std::uint32_t copies_done_ = 0;  // This is a copy of the count in shared memory.
};

}  // namespace perch::detail
