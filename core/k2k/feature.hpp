// K2K as a feature of a kernel. It takes the kernel through its life in K2K: it is enrolled, closed to
// senders, has its dead letters handed back, and is withdrawn.
#pragma once

#include "core/k2k/dead_letters.hpp"

namespace perch::detail {

class K2kFeature final : public K2kNode {
 public:
  using K2kNode::K2kNode;

  void enrol() override {
    GraphLock lock(k2k_.locks.graph);
    // A migration that has begun does not see this kernel, so its reply rings start out in host memory.
    if (k2k_.is_migrated.contains(&runtime()) && has_device_reply_rings()) {
      const Unlocked unlocked(lock);
      move_reply_rings(allocate_reply_rings());
    }
    set_name(k2k_.registry.allocate_name(runtime(), concat("kernel '", instance().name(), "'")));
    k2k_.graph.add(*this);
    k2k_.registry.add(*this);
    write_tables(build_tables(k2k_.graph.routes_of(*this)));
  }

  bool close() override {
    const GraphLock lock(k2k_.locks.graph);
    if (!is_closed()) closing_ = k2k_.reconfigurer.publish(k2k_.graph.close(*this));
    return k2k_.reconfigurer.has_elapsed(closing_) &&
           std::ranges::none_of(inbound(), &LinkSet::is_live_import);
  }

  void hand_back(FunctionRef<void(const UnhandledView&)> visit) override {
    hand_back_dead_letters(*this, visit);
    // If the device is lost, every call ends with the kernel that the host called.
    if (!instance().call_pools().empty() && !runtime().residency().has_lost_device())
      end_lost_calls(runtime(), info().name.generation);
  }

  void withdraw(Allocation queues) noexcept override {
    if (id() == 0) return;
    static_cast<void>(close());
    GraphLock lock(k2k_.locks.graph);
    k2k_.registry.remove(*this);
    k2k_.registry.free_name(runtime(), info().name);
    k2k_.monitor.forget(*this);
    k2k_.reconfigurer.retire(k2k_.graph.remove(*this), closing_);
    const bool is_exact = instance().state() != KernelState::Failed;
    if (replies().has_messages()) {
      const bool is_on_host = replies().shape.location == wire::RingLocation::System;
      k2k_.reconfigurer.retire({take_reply_memory(),
                                is_exact ? std::optional(unhandled_replies(replies())) : std::nullopt,
                                is_on_host ? nullptr : &runtime()});
    }
    if (!queues.bytes().empty())
      k2k_.reconfigurer.retire(
          {std::move(queues), is_exact ? std::optional(forwarded_calls()) : std::nullopt});
    k2k_.reconfigurer.reclaim(lock);
  }

  std::function<bool()> watch_earlier_work() override {
    return [this, detector = IdleDetector(std::array<K2kNode*, 1>{this})]() mutable {
      const GraphLock lock(k2k_.locks.graph);
      return detector.poll();
    };
  }

  Activity activity(bool for_call) override {
    const GraphLock lock(k2k_.locks.graph);
    return k2k_.monitor.activity(*this, for_call);
  }

  std::function<Activity()> watch_earlier_calls() override {
    return [this, earlier = EarlierWork(instance()),
            tracker = RequestTracker(RequestTracker::Follows::EarlierRequests)]() mutable {
      const GraphLock lock(k2k_.locks.graph);
      return has_settled(earlier) ? k2k_.monitor.forwarded_activity(*this, tracker)
                                  : k2k_.monitor.activity(*this, false);
    };
  }

  Diagnosis diagnose(bool past_stall_timeout, bool for_call) override {
    const GraphLock lock(k2k_.locks.graph);
    return noted(k2k_.monitor.diagnose(*this, past_stall_timeout, for_call));
  }

  Diagnosis diagnose_holder(std::uint32_t id, StallTimer& stall, Clock::duration stall_timeout) override {
    const GraphLock lock(k2k_.locks.graph);
    const K2kNode* const holder = k2k_.registry.find(id);
    if (holder == nullptr) return {};
    const bool is_late = stall.stalled_for(k2k_.monitor.activity(*holder, false)) >= stall_timeout;
    if (!is_late || !holder->is_stopped()) return noted(k2k_.monitor.diagnose(*holder, is_late, false));
    const std::string label = holder->as_receiver(runtime()).label;
    return noted(
        {Status::Blocked, "the call was sent on to " + remedy_for(label, holder->instance().state())});
  }

  std::string last_blockage() override {
    const GraphLock lock(k2k_.locks.graph);
    return last_blockage_;
  }

 private:
  Diagnosis noted(Diagnosis diagnosis) {
    if (diagnosis.status == Status::Blocked || diagnosis.status == Status::Deadlock)
      last_blockage_ = diagnosis.cause;
    return diagnosis;
  }

  [[nodiscard]] std::vector<wire::ReplyToken> forwarded_calls() const {
    std::vector<wire::ReplyToken> tokens;
    for (const auto& mailbox : instance().mailboxes())
      std::ranges::copy(mailbox->forwarded_calls(), std::back_inserter(tokens));
    return tokens;
  }

  K2kContext& k2k_ = k2k_context();
  std::string last_blockage_;
  GracePeriod closing_;  // The senders' epochs that may not know yet that the kernel is closed.
};

}  // namespace perch::detail
