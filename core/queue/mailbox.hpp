// The host's end of one block's queues. perch/detail/protocol/host_queue.hpp has the invariants that it
// shares with the block.
//
// Invariants among host threads
//  1. `senders` guards everything that a send changes, and `receivers` everything that a receive changes.
//     Each side reads the other's progress only through `reserved_` and `taken_`, by acquire and release.
//  2. A completion slot belongs to its caller from the send that finds it Free until the caller releases it
//     as Free or Abandoned. A sender may reuse an Abandoned slot once its whole completion has arrived.
//  3. The control word is written under the residency manager's mutex.
#pragma once

#include <array>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "core/queue/send_times.hpp"
#include "core/support/spin_lock.hpp"
#include "perch/detail/abi/messaging.hpp"
#include "perch/detail/protocol/sizes.hpp"

namespace perch::detail {

// What all the mailboxes of a kernel have in common.
struct MailboxConfig {
  wire::QueueLayout layout;
  std::span<const Signature> signatures;
  ProtocolSizes sizes;
  bool wakes_blocks;      // This is a copy of Tuning::wakes_blocks.
  bool forwards = false;  // Another kernel may complete a call, even before this handler has returned.
};

class Mailbox {
 public:
  Mailbox(const MailboxConfig& config, std::byte* memory);

  // A traced kernel calls this before its first message.
  void keep_send_times(std::size_t messages) { send_times_ = std::make_unique<SendTimes>(messages); }
  [[nodiscard]] std::optional<Clock::time_point> send_time(std::uint64_t message) const {
    return send_times_->find(message);
  }

  // Makes the block take from the ring a message that it has not yet read in the doorbell. This needs no
  // lock, because a sender that sets the flag again does so for a later message.
  void withdraw_packet();

  // The block's polling evicts the doorbell from this core's cache. Prefetching it early hides that miss.
  void prefetch_doorbell() const {
    __builtin_prefetch(&doorbell().words.front(), 1);
    __builtin_prefetch(&doorbell().words.back(), 1);
  }

  // ---- With `senders` held ----
  // With OutputFull, the result's count is a number that changes whenever space for replies is freed.

  // Queues as much of the batch as fits before the ring wraps. `done` is passed on to `fill`.
  Progress enqueue(const BatchDesc& batch, std::size_t done, Fill fill);
  // Queues a call, and sets the ticket's message and slot.
  Progress enqueue_call(std::span<const std::byte> message, Ticket& ticket);
  // Hides every later message from the block until this hold is released; see event_gate.hpp.
  void mark_hold();
  // Releases the first `count` holds that were ever marked.
  void release_holds(std::uint64_t count);

  // ---- With `receivers` held ----

  // Drains adjacent replies that are ready, and stops before a failure. If the first reply is a failure and
  // `takes_failure` is set, it takes only that.
  Progress take(std::uint64_t types, std::size_t most, bool takes_failure, Drain drain);

  // ---- By the holder of a ticket ----

  [[nodiscard]] bool is_complete(std::uint32_t slot) const;
  // If the call is complete, drains its reply and frees its slot.
  Progress collect(const Ticket& ticket, Drain drain);
  void abandon(std::uint32_t slot) {
    calls_[slot].state.store(CallState::Abandoned, std::memory_order::release);
  }

  // ---- By the residency manager ----

  [[nodiscard]] bool has_hold_among(std::uint64_t count) const { return holds_released_ < count; }

  // ---- From any thread ----

  [[nodiscard]] std::uint64_t sent() const { return sent_.load(std::memory_order::acquire); }
  [[nodiscard]] std::uint64_t handled() const;
  [[nodiscard]] bool has_work() const { return sent() > handled(); }
  // Whether a receive would find something. This takes no lock, so it may be out of date at once.
  [[nodiscard]] bool may_have_reply() const;
  [[nodiscard]] std::uint64_t pending_replies() const {
    const std::uint64_t before = taken();
    return reserved_.load(std::memory_order::acquire) - before;
  }
  [[nodiscard]] std::uint64_t taken() const { return taken_.load(std::memory_order::acquire); }
  [[nodiscard]] std::uint64_t unread();
  [[nodiscard]] std::uint64_t read(std::uint64_t wire::BlockStatus::* field) const {
    return std::atomic_ref(status().*field).load(std::memory_order::acquire);
  }
  // Returns all the host memory that the mailbox takes, including what the block cannot see.
  [[nodiscard]] std::size_t bytes() const {
    return config_.layout.bytes + std::span(calls_).size_bytes() + std::span(reservations_).size_bytes();
  }
  void set_control(std::uint64_t control) { write_doorbell(wire::Doorbell::control_word, control); }
  // Whether some call has no reply yet. It is exact only once the kernel accepts no more calls.
  [[nodiscard]] bool has_open_call() const;
  // Returns a token for each call that the kernel has forwarded, and that has no reply yet. The kernel must
  // have left for good.
  [[nodiscard]] std::vector<wire::ReplyToken> forwarded_calls() const;
  // Visits the messages that were accepted and not handled. Both counts must be final.
  void for_each_unhandled(FunctionRef<void(std::uint32_t, std::span<const std::byte>)> visit) const;

  alignas(64) SpinLock senders;
  alignas(64) SpinLock receivers;

 private:
  enum class CallState : std::uint8_t { Free, Waiting, Abandoned };
  struct Call {
    std::atomic<CallState> state = CallState::Free;
    // This is the flag that the slot's latest completion carries. Senders write it, and any thread may read
    // it.
    std::atomic<std::uint8_t> flag = 0;
  };

  // Says what adjacent slots of the output ring are reserved for. It is stored at the first of them that has
  // not been taken.
  struct ReplyReservation {
    std::uint64_t message;  // This is the first of `count` consecutive messages.
    std::uint32_t count;
    std::uint32_t type;
  };

  template <class T>
  [[nodiscard]] T* at(std::size_t offset) const {
    return reinterpret_cast<T*>(memory_ + offset);
  }
  [[nodiscard]] wire::Doorbell& doorbell() const { return *at<wire::Doorbell>(0); }
  [[nodiscard]] wire::BlockStatus& status() const { return *at<wire::BlockStatus>(sizeof(wire::Doorbell)); }
  [[nodiscard]] std::byte* message_at(std::size_t slot) const {
    return memory_ + config_.layout.messages + slot * config_.layout.message_stride;
  }
  [[nodiscard]] std::byte* reply_at(std::size_t slot) const {
    return memory_ + config_.layout.replies + slot * config_.layout.reply_stride;
  }
  [[nodiscard]] std::size_t ready_replies(const ReplyReservation& reservation);
  [[nodiscard]] std::uint64_t* completion(std::size_t slot) const {
    return at<std::uint64_t>(config_.layout.completions) + slot * config_.layout.completion_stride;
  }

  [[nodiscard]] std::size_t input_space(std::size_t wanted);
  [[nodiscard]] std::size_t output_space(std::size_t wanted);
  [[nodiscard]] std::optional<std::uint32_t> free_call_slot();
  void publish(std::size_t count, bool with_packet);
  void write_doorbell(std::size_t word, std::uint64_t value);
  [[nodiscard]] bool write_packet(wire::Header header, std::span<const std::byte> message);
  [[nodiscard]] bool write_extension(std::span<const std::byte> message, std::uint64_t flag);

  const MailboxConfig& config_;
  std::byte* memory_;
  std::unique_ptr<SendTimes> send_times_;
  std::vector<Call> calls_;
  std::vector<ReplyReservation> reservations_;

  alignas(64) std::atomic<std::uint64_t> sent_ = 0;
  std::atomic<std::uint64_t> reserved_ = 0;  // This many output slots have ever been reserved.
  // This is one past the latest message whose caller has its reply, which can be ahead of
  // `BlockStatus::handled`.
  std::atomic<std::uint64_t> completed_ = 0;
  // Senders read the other side's progress only when these cached copies say that there is no space.
  std::uint64_t cached_handled_ = 0;
  std::uint64_t cached_taken_ = 0;
  std::uint64_t packet_flag_ = 0;
  std::uint64_t extension_flag_ = 0;
  std::uint64_t calls_made_ = 0;
  std::uint32_t input_slot_ = 0;
  std::uint32_t output_slot_ = 0;
  std::uint32_t call_slot_ = 0;
  bool is_held_ = false;             // This mirrors `!marks_.empty()` on the senders' cache line.
  std::deque<std::uint64_t> marks_;  // These are the values of `sent_` at each hold.
  std::uint64_t holds_released_ = 0;

  alignas(64) std::atomic<std::uint64_t> taken_ = 0;
  // No reply is ready until `handled` passes this, so an idle receiver need not take the lock.
  std::atomic<std::uint64_t> awaited_ = 0;
  std::atomic<std::uint64_t> receivers_handled_ = 0;
  std::uint32_t take_slot_ = 0;
};

}  // namespace perch::detail
