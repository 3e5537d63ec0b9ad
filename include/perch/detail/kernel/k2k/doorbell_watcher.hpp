// Lets the first warp of a block with K2K poll the doorbell between its polls of the links, and turns a
// packet there into a message in an RxSlot. protocol/host_queue.hpp has the invariants.
//
// A load across the bus takes five times as long as one from L2, and a warp's later loads wait behind it. A
// warp of its own would not help, because the handler needs every warp. So where the backend can, the
// doorbell is copied to shared memory asynchronously. That is a little slower than a load, so a block that no
// link can reach uses loads. Without such copies, a block uses loads while its messages come from the host,
// and otherwise leaves the doorbell to the Arbiter, as does one with fewer threads than the doorbell has
// words.
//
// A copy in flight delays the block's fences, and each takes some instructions. So a block whose latest
// messages all came from links starts one only when the FastLoop prepares, every few microseconds. Any other
// block, and one that has gone quiet, starts the next copy as soon as the last is done.
//
// A copy can be older than what the block already knows. The control word and the tail only grow, so only a
// greater value is news.
#pragma once

#include "perch/backend/async_copy.hpp"
#include "perch/detail/kernel/host/doorbell_packet.hpp"
#include "perch/detail/kernel/k2k/rx_slot.hpp"

namespace perch::detail {

// Every lane of the first warp makes each call.
template <class Handler>
class DoorbellWatcher {
  using Doorbell = wire::Doorbell;
  using Packet = DoorbellPacket<Handler>;

 public:
  enum class Method : std::uint32_t { None, Load, Copy };

  [[nodiscard]] PERCH_DEVICE static Method method_for(const Block<Handler>& block, bool follows_host) {
    if (block.thread.block_size() < Packet::words) return Method::None;
    const K2kView& k2k = block.k2k;
    const auto is_empty = [&](std::uint32_t link) {
      return !k2k.may_have_message(link, k2k.rx()[link].position);
    };
    if (k2k.counts().rx_endpoints == wire::own_links && is_empty(wire::self_link) &&
        is_empty(wire::reply_link))
      return Method::Load;
    return backend::has_async_copy() ? Method::Copy : follows_host ? Method::Load : Method::None;
  }

  // One thread calls this, before a barrier.
  PERCH_DEVICE static void begin_epoch(const Block<Handler>& block) {
    wire::FastLoopShared& shared = block.fast_loop();
    shared.copies_started = shared.copies_done = 0;
    if (backend::has_async_copy()) copy_of(block).initialise();
  }
  // A copy must not outlive the shared memory that it writes. It takes no longer than a load.
  PERCH_DEVICE static void end_epoch(const Block<Handler>& block) {
    const wire::FastLoopShared& shared = block.fast_loop();
    if (shared.copies_started == shared.copies_done) return;
    while (!copy_of(block).is_done(shared.copies_done)) {
    }
  }

  PERCH_DEVICE DoorbellWatcher(const Block<Handler>& block, std::uint32_t lane, RingCursor cursor)
      : block_(block),
        thread_(block.thread),
        lane_(lane),
        cursor_(cursor),
        is_copying_(thread_.warp_any(block.fast_loop().copies_started != block.fast_loop().copies_done)),
        copies_done_(block.fast_loop().copies_done),
        host_recency_(uniform(thread_, std::uint32_t{arbiter().host_recency})),
        is_quiet_(thread_.warp_any(arbiter().reported_stall)) {}

  [[nodiscard]] PERCH_DEVICE Method method() const { return method_; }

  [[nodiscard]] PERCH_DEVICE bool expects_host() const { return host_recency_ > 0 || is_quiet_; }
  // While `expects_host`, this must follow each message from a link.
  PERCH_DEVICE void note_link_message() {
    host_recency_ -= least(host_recency_, 1U);
    is_quiet_ = false;
  }

  // This comes before the first poll, and again after each of the host's messages.
  PERCH_DEVICE void prepare() {
    method_ = uniform(thread_, method_for(block_, host_recency_ == wire::max_host_recency));
    latest_known_ = lane_ == Doorbell::control_word ? arbiter().control
                    : lane_ == Doorbell::tail_word  ? wire::tail_value(cursor_.next, true)
                                                    : ~std::uint64_t{0};
    if (method_ == Method::Copy && !is_copying_) start_copy();
  }

  // Returns in some lane whether `has_news` may find any. This does not wait.
  [[nodiscard]] PERCH_DEVICE bool is_ready() const {
    const bool has_copy = backend::has_async_copy() && copy_of(block_).is_done(copies_done_);
    return method_ == Method::Load || (method_ == Method::Copy && has_copy);
  }

  // If this returns true, the caller must call `take`.
  [[nodiscard]] PERCH_DEVICE bool has_news() {
    if (method_ == Method::Load) {
      word_ = SystemRef<std::uint64_t>(block_.queue.doorbell().words[Packet::word_of(lane_)]).load();
      return thread_.warp_any(word_ > latest_known_);
    }
    if (!thread_.warp_all(is_ready())) return false;
    ++copies_done_;
    is_copying_ = false;
    word_ = block_.fast_loop().doorbell[Packet::word_of(lane_)];
    if (thread_.warp_any(word_ > latest_known_)) return true;
    if (expects_host()) start_copy();
    return false;
  }

  // Moves the host's next message to the slot, and returns true. If the news is anything else, it passes that
  // on to the Arbiter, makes the Arbiter due, and returns false. Only the ring's path serves the output ring.
  [[nodiscard]] PERCH_DEVICE bool take(RxSlotView<Handler> slot) {
    const wire::Header header{thread_.shuffle(word_, Doorbell::packet_word)};
    const WordPattern packet = Packet::pattern(lane_, cursor_.next, latest_known_);
    thread_.sync_warp();
    if (!thread_.warp_all(packet.matches(word_)) || header.reply_mode() == wire::ReplyMode::OutputRing) {
      if (lane_ == Doorbell::control_word) {
        arbiter().control = greatest(arbiter().control, word_);
        arbiter().busy_until = 0;
      }
      if (lane_ == Doorbell::tail_word) arbiter().tail = greatest(arbiter().tail, wire::published_by(word_));
      return false;
    }

    is_in_ring_ = sizes_for<Handler>.has_long_messages && header.is_in_ring();
    if (RxSlotView<Handler>::is_ordered || is_in_ring_ || sizes_for<Handler>.has_long_replies) {
      fence<MemoryScope::System>(std::memory_order::acquire);
      thread_.sync_warp();
    }
    const bool is_inline = !slot.is_in_payload_slot(header.type());
    std::byte* const body = is_inline ? slot.inline_message() : block_.shared().message.data();
    if (!is_in_ring_)
      Packet::store_body(lane_, word_, body, header.bytes());
    else if (is_inline)
      Packet::fetch_body(block_, header, cursor_.slot, body);
    if (lane_ == 0) {
      wire::RxSlot& received = slot.header();
      if (!is_inline) received.payload = is_in_ring_ ? block_.queue.message_at(cursor_.slot) : body;
      received.header = wire::PacketHeader::make(header.type(), header.bytes());
      received.token = header.is_call() ? block_.queue.token_of(header) : wire::ReplyToken();
    }
    return true;
  }

  // This follows the handler of a message that was taken, and a barrier. It replies, unless another handler
  // will, and tells the host. A failure is published before either.
  PERCH_DEVICE void finish(RxSlotView<Handler> slot) {
    const wire::Outcome outcome = slot.header().outcome;
    const wire::ReplyToken token = slot.header().token;
    const bool replies = token.is_owed() && !outcome.is_forwarded();
    if (!replies || outcome.failed() || is_in_ring_) {
      if (lane_ == 0 && outcome.failed()) {
        if (!outcome.is_forwarded()) count_failure<true>(outcome, block_.checkpoint());
        if (block_.checkpoint().failures > 0) block_.status().failures(block_.checkpoint());
      }
      thread_.sync_warp();
      fence<MemoryScope::System>(std::memory_order::release);
    }
    if (replies) slot.reply(token, outcome, {lane_, thread_.lane_count()});
    host_recency_ = wire::max_host_recency;
    cursor_ = block_.queue.advanced(cursor_, 1);
    if (lane_ == 0) block_.status().handled(cursor_.next);
  }

  // One lane calls this after a warp barrier, when the FastLoop ends.
  PERCH_DEVICE void save() const {
    wire::FastLoopShared& shared = block_.fast_loop();
    shared.copies_done = copies_done_;
    shared.copies_started = copies_done_ + (is_copying_ ? 1 : 0);
    shared.next_host_message = cursor_.next;
    shared.next_host_slot = cursor_.slot;
    arbiter().tail = greatest(arbiter().tail, cursor_.next);
    arbiter().host_recency = static_cast<std::uint8_t>(host_recency_);
  }

 private:
  [[nodiscard]] PERCH_DEVICE static backend::AsyncCopy copy_of(const Block<Handler>& block) {
    wire::FastLoopShared& shared = block.fast_loop();
    return {&shared.copy_barrier, reinterpret_cast<std::uint64_t*>(&block.queue.doorbell()),
            shared.doorbell.data(), sizeof shared.doorbell};
  }
  [[nodiscard]] PERCH_DEVICE wire::ArbiterState& arbiter() const { return block_.k2k.shared().arbiter; }

  PERCH_DEVICE void start_copy() {
    thread_.sync_warp();
    if (lane_ == 0) copy_of(block_).start();
    is_copying_ = true;
  }

  const Block<Handler>& block_;
  const LaunchContext& thread_;
  std::uint32_t lane_;
  RingCursor cursor_;
  Method method_ = Method::None;
  bool is_copying_;
  bool is_in_ring_ = false;  // The body of the message that was taken is only in the ring.
  std::uint32_t copies_done_;
  std::uint32_t host_recency_;  // As in the ArbiterState.
  bool is_quiet_;
  std::uint64_t word_ = 0;          // This lane's word of the doorbell.
  std::uint64_t latest_known_ = 0;  // The greatest value of that word which is not news.
};

}  // namespace perch::detail
