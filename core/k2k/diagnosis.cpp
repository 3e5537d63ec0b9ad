// Tries the causes of a stall in turn, from the most certain to the least, and puts the first into words.
#include "core/k2k/diagnosis.hpp"

namespace perch::detail {
namespace {

std::string label_in(const StallSnapshot& snapshot, NodeId id) {
  const StallSnapshot::Kernel& kernel = snapshot.kernels.at(id);
  return kernel_label(kernel.name, kernel.device, snapshot.kernels.at(snapshot.subject).device);
}

std::string remedy_in(const StallSnapshot& snapshot, NodeId id) {
  return remedy_for(label_in(snapshot, id), snapshot.kernels.at(id).state);
}

// Every deadlocked block waits for another, so following the first of each leads into a cycle.
Diagnosis describe_cycle(const StallSnapshot& snapshot, BlockId block) {
  std::vector<BlockId> path;
  for (; std::ranges::count(path, block) == 0; block = snapshot.waits.at(block).front())
    path.push_back(block);
  path.push_back(block);
  std::string cycle;
  for (auto at = std::ranges::find(path, block); at != path.end(); ++at) {
    cycle += (cycle.empty() ? "" : " -> ") + label_in(snapshot, at->kernel);
    if (snapshot.kernels.at(at->kernel).blocks > 1) cycle += concat(" block ", at->block);
  }
  return {Status::Deadlock,
          "full inboxes wait for one another: " + cycle +
              "; terminate one of those kernels, and raise inbox_capacity or send less at once"};
}

Diagnosis diagnose_exports(const StallSnapshot& snapshot, bool past_stall_timeout) {
  Diagnosis found;
  for (const StallSnapshot::Export& route : snapshot.exports) {
    if (!route.silence.empty()) return {Status::Timeout, route.silence};
    if (!past_stall_timeout || !route.is_stalled) continue;
    found = {Status::Blocked,
             concat("'", route.sender, "' waits for ", route.receiver, ", which has not taken ",
                    route.messages, " message(s); it is inactive, or waits for a full inbox itself")};
  }
  return found;
}

// Looks for a stopped kernel or a host subscriber that holds up the messages downstream.
Diagnosis diagnose_receivers(const StallSnapshot& snapshot) {
  for (const auto& [block, awaited] : snapshot.waits) {
    for (const BlockId other : awaited) {
      const bool is_host = !snapshot.kernels.contains(other.kernel);
      if (!is_host && !snapshot.kernels.at(other.kernel).is_stopped) continue;
      return {Status::Blocked, concat("'", snapshot.kernels.at(block.kernel).name, "' waits for room in ",
                                      is_host ? "a Subscription of the host's; receive from it"
                                              : remedy_in(snapshot, other.kernel))};
    }
  }
  for (const auto& [id, kernel] : snapshot.kernels) {
    if (snapshot.expects_reply && id != snapshot.subject && kernel.is_stopped && kernel.has_messages)
      return {Status::Blocked, "a reply is still owed, and messages wait in " + remedy_in(snapshot, id)};
  }
  return {};
}

}  // namespace

std::string remedy_for(const std::string& label, KernelState state) {
  if (state == KernelState::Active) return label + ", which a YieldGuard keeps off the GPU; end that";
  return concat(label, ", which is ", state,
                state < KernelState::Terminating ? "; activate or terminate that"
                                                 : "; call its terminate, which hands them back");
}

// This is graph reduction: a block that waits for one which can go on is removed, until none is left to
// remove.
WaitForGraph deadlocked_set(WaitForGraph waits) {
  const auto can_go_on = [&](const WaitForGraph::value_type& each) {
    return each.second.empty() ||
           !std::ranges::all_of(each.second, [&](BlockId block) { return waits.contains(block); });
  };
  while (std::erase_if(waits, can_go_on) > 0) {
  }
  return waits;
}

Diagnosis diagnose_stall(const StallSnapshot& snapshot, bool past_stall_timeout) {
  const auto is_subject = [&](const WaitForGraph::value_type& each) {
    return each.first.kernel == snapshot.subject;
  };
  if (!snapshot.expects_reply && std::ranges::none_of(snapshot.waits, is_subject)) return {};
  // A deadlock further downstream may not be what holds the subject up, so it counts only after the timeout.
  for (const auto& each : deadlocked_set(snapshot.waits)) {
    if (past_stall_timeout || is_subject(each)) return describe_cycle(snapshot, each.first);
  }
  // The request may have travelled far past any route that the subject still has.
  if (snapshot.expects_reply && !snapshot.replier_silence.empty())
    return {Status::Timeout, snapshot.replier_silence};
  if (snapshot.expects_reply && past_stall_timeout && !snapshot.lost_receiver.empty()) {
    return {Status::Blocked, concat("a reply is still owed, and may have been lost with the device of ",
                                    snapshot.lost_receiver)};
  }
  Diagnosis remote = diagnose_exports(snapshot, past_stall_timeout);
  return remote.status == Status::Ok && past_stall_timeout ? diagnose_receivers(snapshot) : remote;
}

}  // namespace perch::detail
