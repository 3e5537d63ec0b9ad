// One message-driven kernel: its memory, its stream, its mailboxes, its features and its lifecycle. The other
// files of this folder implement the user's operations on it, and the residency manager launches it.
//
// Two handshakes keep senders off every mutex. In both, a sender takes a mailbox's `senders` lock and then
// reads a flag, while the other party sets the flag and then reads the lock, all with sequential consistency.
// So either the sender sees the flag, or the other party sees that the lock is held or the message was sent.
//  1. The flag `parked_`: no wake-up is lost when a message arrives just as the kernel leaves.
//  2. The state: once it is Terminating and every lock has been seen free, no message can be accepted.
#pragma once

#include "core/kernel/feature.hpp"
#include "core/kernel/layout.hpp"
#include "core/kernel/lifecycle.hpp"
#include "core/kernel/trace_recorder.hpp"
#include "core/queue/call_pools.hpp"
#include "core/queue/event_gate.hpp"

namespace perch::detail {

// The class is final, so the library's own calls of the Resident functions are not virtual.
class KernelInstance final : public Resident, public std::enable_shared_from_this<KernelInstance> {
 public:
  // The kernel's senders write the first cache line of this, and its receivers the second.
  struct Counters {
    // A send that names no block tries this one first.
    alignas(64) std::atomic<std::uint32_t> next_to_send = 0;
    std::atomic<std::uint64_t> input_stalls = 0;
    std::atomic<std::uint64_t> output_stalls = 0;
    alignas(64) std::atomic<std::uint32_t> next_to_receive = 0;
  };

  // Allocates the kernel's memory. The caller then adds the features, and has the manager admit the kernel.
  KernelInstance(Runtime& runtime, std::string_view name, const KernelDescriptor& descriptor,
                 const KernelLayout& layout, std::span<const std::byte> states);
  ~KernelInstance() override;
  void add_feature(std::unique_ptr<Feature> feature) { features_.push_back(std::move(feature)); }
  void add_peers(std::unique_ptr<PeerFeature> feature) {
    peers_ = static_cast<PeerFeature*>(features_.emplace_back(std::move(feature)).get());
    mailbox_config_.forwards = true;
  }

  [[nodiscard]] Runtime& runtime() const { return runtime_; }
  [[nodiscard]] const LaunchOptions& options() const { return layout_.options; }
  [[nodiscard]] const KernelDescriptor& descriptor() const { return descriptor_; }
  [[nodiscard]] Lifecycle& lifecycle() { return lifecycle_; }
  // Returns the reason why the state is Failed.
  [[nodiscard]] const Error& failure() const { return lifecycle_.failure(); }
  [[nodiscard]] std::span<const std::unique_ptr<Feature>> features() const { return features_; }
  // Returns null if no other kernel can send to this one.
  [[nodiscard]] PeerFeature* peers() const { return peers_; }
  [[nodiscard]] EventGate& event_gate() { return event_gate_; }
  [[nodiscard]] const MailboxConfig& mailbox_config() const { return mailbox_config_; }
  // Each block has a mailbox, except at grid scope, where only block 0 has one.
  [[nodiscard]] std::span<const std::unique_ptr<Mailbox>> mailboxes() const { return mailboxes_; }
  [[nodiscard]] Mailbox& mailbox(std::size_t block) const { return *mailboxes_[block]; }
  [[nodiscard]] std::span<const std::byte> queue_memory() const { return queues_.bytes(); }
  // Has a pool for each message type that is a ServerCall, and null for any other. It may be empty.
  [[nodiscard]] std::span<const BorrowedCallPool> call_pools() const { return call_pools_; }
  // Returns null unless the kernel is traced.
  [[nodiscard]] TraceRecorder* trace_recorder() const { return trace_recorder_.get(); }
  [[nodiscard]] Counters& counters() { return counters_; }
  [[nodiscard]] const Counters& counters() const { return counters_; }
  [[nodiscard]] Waiter waiter(Wait wait) const { return {wait, pacing_}; }

  // A sender calls this after it has queued a message and released the lock. Only with `may_launch` can it
  // enter the driver.
  void wake_if_parked(bool may_launch = false) {
    if (parked_.load() && parked_.exchange(false)) wake(may_launch);
  }

  // ---- These read only memory ----

  [[nodiscard]] bool has_ended() const { return state() >= KernelState::Terminated; }
  // Whether a YieldGuard is all that keeps the kernel off the GPU.
  [[nodiscard]] bool is_yielded() const {
    return runtime_.residency().is_yielding() && state() == KernelState::Active;
  }
  // Whether it handles no message until a host thread lets it.
  [[nodiscard]] bool is_paused() const { return is_inactive(state()) || is_yielded(); }
  // Returns the status of an operation on a kernel that is terminating or has ended.
  [[nodiscard]] Status ended_status() const {
    return state() == KernelState::Failed ? failure().code() : Status::Terminated;
  }
  [[nodiscard]] bool has_sender() const {
    return std::ranges::any_of(mailboxes_, [](const auto& mailbox) { return mailbox->senders.is_held(); });
  }
  // Whether a call that the kernel forwarded, or has yet to handle, has no reply. This is exact only once the
  // kernel is sealed.
  [[nodiscard]] bool has_open_call() const {
    return peers_ != nullptr && std::ranges::any_of(mailboxes_, &Mailbox::has_open_call);
  }
  // Whether a feature other than `peers` holds work.
  [[nodiscard]] bool has_internal_work() const;
  // Returns a number that grows with all the work that the kernel gets done.
  [[nodiscard]] std::uint64_t progress() const;

  // ---- These enter the driver ----

  // The copy is queued behind any epoch that has been launched, so it never sees a half-saved state.
  void read_states(std::size_t first, std::size_t count,
                   FunctionRef<void(std::span<const std::byte>)> each) const;
  // Visits every message that a kernel which has ended did not handle. Later calls do nothing, unless this
  // one throws.
  void hand_back(FunctionRef<void(const UnhandledView&)> visit);
  [[nodiscard]] bool has_handed_back() const { return has_handed_back_; }
  // Visits only the work that the features hold. It also ends every ServerCall to the kernel.
  void hand_back_from_features(FunctionRef<void(const UnhandledView&)> visit);

  // ---- Resident ----

  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] ResidentTraits traits() const override;
  [[nodiscard]] KernelState state() const override { return lifecycle_.state(); }
  [[nodiscard]] bool has_run() const override { return runtime_.has_run(*descriptor_.entry); }
  [[nodiscard]] bool has_entered(std::uint64_t epoch) const override {
    return all_reached(&wire::BlockStatus::entered, epoch);
  }
  [[nodiscard]] bool has_left(std::uint64_t epoch) const override {
    return all_reached(&wire::BlockStatus::left, epoch);
  }
  [[nodiscard]] bool has_work() const override;
  void probe(Probes probes, KernelSnapshot& facts) override;
  [[nodiscard]] bool awaits_event() const override { return event_gate_.is_closed(); }
  [[nodiscard]] std::optional<Error> reported_failure(bool is_resident) const override;
  [[nodiscard]] std::string describe_trap() const override;
  [[nodiscard]] std::vector<SpinLock*> queue_locks() const override;
  void set_control(std::uint64_t control) override {
    if (trace_recorder_) note_gap(control);
    for (const auto& mailbox : mailboxes_) mailbox->set_control(control);
  }
  [[nodiscard]] ParkResult park() override;
  // Every sender reads the flag, so a needless store would take its cache line from them.
  void unpark() override {
    if (parked_.load(std::memory_order::relaxed)) parked_ = false;
  }
  void fail(const Error& error) override { lifecycle_.fail(error); }
  void mark_terminating() override { lifecycle_.apply(LifecycleEvent::Terminate); }
  void mark_terminated() override { lifecycle_.apply(LifecycleEvent::Finish); }
  void launch(std::uint64_t epoch, Clock::duration lease) override;
  void check_health() const override { static_cast<void>(driver::done(*stream_)); }
  [[nodiscard]] Clock::duration poll_events() override { return event_gate_.poll(); }

 private:
  [[nodiscard]] bool all_reached(std::uint64_t wire::BlockStatus::* field, std::uint64_t epoch) const {
    return std::ranges::all_of(mailboxes_,
                               [&](const auto& mailbox) { return mailbox->read(field) >= epoch; });
  }
  void borrow_call_pools();
  void start_tracing();
  void note_gap(std::uint64_t control);
  // Returns how many of a block's unhandled messages from the host may have started before the device was
  // lost.
  [[nodiscard]] std::uint64_t messages_in_doubt(const Mailbox& mailbox) const;
  void wake(bool may_launch);
  [[nodiscard]] bool is_between_handlers(std::uint64_t epoch);
  [[nodiscard]] bool has_unreported_work(std::uint64_t epoch) const;
  [[nodiscard]] Clock::duration latest_gap() const;
  [[nodiscard]] int priority() const;

  Runtime& runtime_;
  Pacing pacing_;
  std::atomic<bool> parked_ = false;  // The manager is not polling for work, so a sender has to wake it.
  Counters counters_;
  Lifecycle lifecycle_{*this};
  std::string name_;
  KernelDescriptor descriptor_;
  KernelLayout layout_;
  MailboxConfig mailbox_config_;
  Allocation queues_;
  Allocation checkpoints_;
  Allocation workspace_;  // Only a kernel of grid scope has one.
  Allocation channels_;
  std::shared_ptr<driver::Stream> stream_;
  std::vector<std::unique_ptr<Mailbox>> mailboxes_;
  std::vector<BorrowedCallPool> call_pools_;
  std::unique_ptr<TraceRecorder> trace_recorder_;
  // The thread that launches an epoch writes these before it enters the driver. Only a traced kernel has the
  // time.
  std::atomic<std::uint64_t> launched_epoch_ = 0;
  std::atomic<Clock::time_point> lease_due_at_;
  std::vector<std::unique_ptr<Feature>> features_;
  PeerFeature* peers_ = nullptr;
  EventGate event_gate_{runtime_.residency(), mailboxes_};
  // This holds each block's count of handled messages as of when `due_epoch_` fell due. Only the manager's
  // thread uses these two.
  std::vector<std::uint64_t> handled_when_due_;
  std::uint64_t due_epoch_ = 0;
  std::mutex hand_back_mutex_;
  std::atomic<bool> has_handed_back_ = false;
};

// Frees the kernels whose handles were destroyed before they could be stopped, if they have left since. This
// enters the driver.
void reclaim_orphans();

}  // namespace perch::detail
