// Paces a wait on one kernel, and decides when an untimed one gives up. That happens only if another host
// thread would have to act, and nothing that the wait depends on has moved for the kernel's `stall_timeout`.
#pragma once

#include "core/kernel/instance.hpp"

namespace perch::detail {

// What must happen before a wait can end.
enum class Awaited : std::uint8_t {
  Kernel,      // Kernels must run, which they do by themselves.
  Activation,  // A host thread must let the kernel run.
  Receiver,    // A host thread must take a reply.
};

class KernelWaiter {
 public:
  KernelWaiter(const KernelInstance& kernel, Wait wait) : kernel_(kernel), waiter_(kernel.waiter(wait)) {}

  [[nodiscard]] bool is_untimed() const { return waiter_.is_untimed(); }
  [[nodiscard]] bool spin(std::uint32_t polls) { return waiter_.spin(polls); }
  [[nodiscard]] Status why_over() const { return waiter_.why_over(); }

  void progressed() {
    waiter_.progressed();
    host_stall_.reset();
    peer_watch_.reset();
  }

  // Lets some time pass. Returns false at once if the time is up, or if the wait gives up on the host.
  [[nodiscard, gnu::noinline]] bool pause(Awaited awaited) {
    if (awaited == Awaited::Kernel || !is_untimed()) {
      host_stall_.reset();
    } else {
      // A kernel can run and stop again between two polls, which only its progress shows.
      const std::uint64_t progress = awaited == Awaited::Activation ? kernel_.progress() : 0;
      if (host_stall_.stalled_for(progress) >= kernel_.options().stall_timeout) return false;
    }
    return waiter_.pause();
  }

  // Returns the status with which the wait should end because the kernel's peers block it, or else Ok. If
  // giving up would drop a reply, the time under a YieldGuard does not count.
  [[nodiscard, gnu::noinline]] Status diagnose(bool for_call, bool drops_reply = false) {
    PeerFeature* const peers = kernel_.peers();
    if (peers == nullptr || !waiter_.suspects_stall()) return Status::Ok;
    if (!is_untimed()) return peers->diagnose(false, for_call).status;
    reclaim_orphans();
    if (!peer_watch_) peer_watch_ = std::make_unique<PeerWatch>(PeerWatch{peers->watch_earlier_calls()});
    if (drops_reply && kernel_.is_yielded()) peer_watch_->stall.reset();
    const Clock::duration stalled =
        peer_watch_->stall.stalled_for(for_call ? peer_watch_->activity_of_calls() : peers->activity(false));
    return peers->diagnose(stalled >= kernel_.options().stall_timeout, for_call).status;
  }

  // Does the same for a ServerCall. `holder` is the id of the kernel that it was last sent to, or zero.
  [[nodiscard]] Status diagnose_server_call(std::uint32_t holder, StallTimer& holder_stall,
                                            bool drops_reply) {
    if (holder == 0 || kernel_.peers() == nullptr) return diagnose(false, drops_reply);
    if (!waiter_.suspects_stall()) return Status::Ok;
    if (is_untimed()) reclaim_orphans();
    if (drops_reply && kernel_.is_yielded()) holder_stall.reset();
    const Clock::duration limit = is_untimed() ? kernel_.options().stall_timeout : forever;
    return kernel_.peers()->diagnose_holder(holder, holder_stall, limit).status;
  }

 private:
  struct PeerWatch {
    std::function<Activity()> activity_of_calls;
    StallTimer stall{};
  };

  const KernelInstance& kernel_;
  Waiter waiter_;
  StallTimer host_stall_;
  std::unique_ptr<PeerWatch>
      peer_watch_;  // Only a wait that suspects a stall has one, so a quick call allocates nothing.
};

}  // namespace perch::detail
