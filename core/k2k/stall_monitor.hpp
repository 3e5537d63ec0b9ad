// Samples what the blocks report, to tell which are stuck and what they wait for. It has no thread: a host
// thread whose wait is not ending calls it repeatedly, with the graph mutex held.
#pragma once

#include "core/k2k/bridge_registry.hpp"
#include "core/k2k/request_tracker.hpp"

namespace perch::detail {

class StallMonitor {
 public:
  StallMonitor(const RouteGraph& graph, const BridgeRegistry& bridges) : graph_(graph), bridges_(bridges) {}

  // Sums up the subject, the kernels that can hold it up, and the subscriptions and ranks that those send to.
  [[nodiscard]] Activity activity(const K2kNode& subject, bool for_call) {
    return activity_with_exports(awaited_kernels(subject, for_call));
  }

  // This is for a call that the subject has forwarded, so the subject counts only if the call may be back.
  [[nodiscard]] Activity forwarded_activity(const K2kNode& subject, RequestTracker& tracker) {
    const NodeSet holders = tracker.poll(graph_, subject);
    return has_deadlock(holders) ? Activity() : activity_with_exports(holders);
  }

  // This is what a receiver tells other ranks. It leaves out what they have told this one, or else the ranks
  // of a cycle would keep one another looking busy.
  [[nodiscard]] Activity local_activity(const K2kNode& subject) {
    Activity sum;
    for (const K2kNode* const node : awaited_kernels(subject, false)) sum += activity_of(*node);
    return sum;
  }

  // Takes a snapshot of the subject and of the kernels that can hold it up, and diagnoses it as PeerFeature
  // says.
  [[nodiscard]] Diagnosis diagnose(const K2kNode& subject, bool past_stall_timeout, bool for_call) {
    StallSnapshot snapshot{subject.id(), expects_reply(subject, for_call)};
    for (const K2kNode* const node : graph_.downstream_of(subject)) {
      const KernelInstance& instance = node->instance();
      snapshot.kernels[node->id()] = {instance.name(),    node->runtime().index(),
                                      node->blocks(),     instance.state(),
                                      node->is_stopped(), node->is_stopped() && node->holds_requests()};
    }
    // A request may have travelled past links that are empty now.
    for (const K2kNode* const node : graph_.downstream_of(subject, !snapshot.expects_reply)) {
      sample(*node, snapshot.waits);
      for (const LinkSetPtr& set : graph_.outbound(*node)) {
        const RemoteEnd& remote = set->remote;
        if (!is_occupied_export(*set)) continue;
        snapshot.exports.push_back({node->instance().name(), set->receiver.label, set->messages(),
                                    remote.peers->silence(), remote.is_stalled});
      }
    }
    for (const auto& peers : bridges_.bridges()) {
      if (snapshot.replier_silence.empty() && (peers->owes_reply_in(subject.replies().rings.bytes()) ||
                                               peers->owes_reply_in(subject.instance().queue_memory())))
        snapshot.replier_silence = peers->silence();
    }
    snapshot.lost_receiver = histories_[subject.id()].lost_receiver;
    return diagnose_stall(snapshot, past_stall_timeout);
  }

  // Notes that a kernel's device is lost, if `node` is upstream of it and expects a reply.
  void note_loss(const K2kNode& node, const K2kNode& lost) {
    if (&node.runtime() != &lost.runtime() && expects_reply(node, node.instance().has_open_call()) &&
        graph_.downstream_of(node).contains(&lost))
      histories_[node.id()].lost_receiver = lost.as_receiver(node.runtime()).label;
  }
  void forget(const K2kNode& node) { histories_.erase(node.id()); }

 private:
  // One stretch in which a block reports that it lacks credit, and handles nothing.
  struct StallSample {
    StallTimer timer;
    std::uint64_t reports = 0;
    Clock::duration confirmed_for{};  // How long the stretch had lasted at the block's latest report.
    Clock::time_point confirmed_at{};
  };
  struct History {
    std::vector<StallSample> blocks;
    std::string lost_receiver;
    RequestTracker requests{RequestTracker::Follows::AllRequests};
  };

  // A block is stuck once it has kept reporting a lack of credit for this long, and has handled nothing
  // meanwhile. Its reports lag by far less.
  static constexpr std::chrono::milliseconds stuck_after{200};

  // Returns the blocks that could give credit to a stuck one. The self link shares its credit with the reply
  // ring, so if replies are outstanding, a block that lacks that credit waits for whoever holds its requests.
  static std::vector<BlockId> awaited_by(std::span<const TxLink> links, std::uint64_t tx) {
    const auto receiver_of = [](TxLink each) { return BlockId{each.set->receiver.id, each.link->blocks.to}; };
    if (tx >= links.size() || links[tx].set->kind == LinkSet::Kind::Export) return {};
    if (tx != wire::self_link || !links[wire::reply_link].link->has_messages())
      return {receiver_of(links[tx])};
    std::vector<BlockId> holders;
    for (const TxLink each : links.subspan(wire::own_links)) {
      if (each.set->kind == LinkSet::Kind::Host || !each.link->has_messages()) continue;
      if (each.set->kind == LinkSet::Kind::Export) return {};
      holders.push_back(receiver_of(each));
    }
    return holders;
  }

  // A call that is no longer in any of the kernel's queues, and has no reply, was forwarded.
  static bool expects_reply(const K2kNode& node, bool for_call) {
    return node.replies().has_messages() ||
           (for_call && std::ranges::none_of(node.instance().mailboxes(), &Mailbox::has_work));
  }

  static bool is_occupied_export(const LinkSet& set) {
    return set.kind == LinkSet::Kind::Export && !set.remote.is_refused && set.has_messages();
  }

  // A receiver that is not a kernel of this process shows its progress only as credit.
  [[nodiscard]] Activity activity_of(const K2kNode& node) const {
    Activity activity{node.instance().progress(), node.is_busy()};
    for (const LinkSetPtr& set : graph_.outbound(node)) {
      if (set->kind != LinkSet::Kind::Host && set->kind != LinkSet::Kind::Export) continue;
      for (const Link& link : set->links) activity.progress += link.head().load();
    }
    return activity;
  }

  [[nodiscard]] Activity activity_with_exports(const NodeSet& nodes) const {
    Activity sum;
    for (const K2kNode* const node : nodes) {
      sum += activity_of(*node);
      for (const LinkSetPtr& set : graph_.outbound(*node)) {
        if (!is_occupied_export(*set)) continue;
        sum += {set->remote.progress, !set->remote.is_stalled && set->remote.peers->silence().empty()};
      }
    }
    return sum;
  }

  // Returns the subject, and the kernels whose progress can end a wait on it. Unless a reply is owed, only a
  // lack of credit holds a kernel up.
  [[nodiscard]] NodeSet awaited_kernels(const K2kNode& subject, bool for_call) {
    if (!expects_reply(subject, for_call)) return graph_.downstream_of(subject, true);
    NodeSet holders = histories_[subject.id()].requests.poll(graph_, subject);
    return has_deadlock(holders) ? NodeSet{&subject} : holders;
  }

  // A deadlock never ends by itself, so kernels that are busy beside it must not keep it from being reported.
  [[nodiscard]] bool has_deadlock(const NodeSet& nodes) {
    WaitForGraph waits;
    for (const K2kNode* const node : nodes) sample(*node, waits);
    return !deadlocked_set(std::move(waits)).empty();
  }

  void sample(const K2kNode& node, WaitForGraph& waits) {
    const Clock::time_point now = Clock::now();
    std::vector<StallSample>& samples = histories_[node.id()].blocks;
    samples.resize(node.blocks());
    // A scheduled block that has no credit may still get going, if a block that runs steals its items.
    const SchedulerWarpConfig& scheduler = node.instance().options().scheduler;
    const bool can_lose_work = scheduler.is_enabled() &&
                               scheduler.scheduler.strategy != SchedulingStrategy::Static &&
                               !node.is_stalled(1);
    for (std::uint32_t block = 0; block < node.blocks(); ++block) {
      StallSample& stall = samples[block];
      const std::uint64_t reports = node.read(block, &wire::K2kStatus::blocked_reports);
      const std::uint64_t progress =
          node.read(block, &wire::K2kStatus::handled) + node.read(block, &wire::K2kStatus::settled);
      const std::uint64_t blocked_on = node.read(block, &wire::K2kStatus::blocked_on);
      if (blocked_on == 0 || node.instance().has_ended() || can_lose_work) {
        stall = {};
        continue;
      }
      const Clock::duration stalled = stall.timer.stalled_for(progress, now);
      // Only a new report confirms the stall, because a block that reports nothing may be in a long handler.
      if (std::exchange(stall.reports, reports) != reports || stalled < stall.confirmed_for) {
        stall.confirmed_for = stalled;
        stall.confirmed_at = now;
      }
      if (stall.confirmed_for >= stuck_after && now - stall.confirmed_at < stuck_after)
        waits.emplace(BlockId{node.id(), block}, awaited_by(node.tx_links(block), blocked_on - 1));
    }
  }

  const RouteGraph& graph_;
  const BridgeRegistry& bridges_;
  std::map<NodeId, History> histories_;
};

}  // namespace perch::detail
