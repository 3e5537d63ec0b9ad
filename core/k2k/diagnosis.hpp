// Finds out why a kernel makes no progress: a deadlock, a silent process, or a receiver that only the host
// can restart. These are pure functions of a snapshot, which the StallMonitor takes.
#pragma once

#include <map>

#include "core/k2k/link_set.hpp"
#include "core/kernel/feature.hpp"
#include "core/support/error.hpp"

namespace perch::detail {

// An error names a kernel's device only if that is not the device of the kernel which the error is about.
[[nodiscard]] inline std::string on_device(int device, int seen_from) {
  return device == seen_from ? "" : concat(" on device ", device);
}
[[nodiscard]] inline std::string kernel_label(std::string_view name, int device, int seen_from) {
  return "'" + std::string(name) + "'" + on_device(device, seen_from);
}

struct BlockId {
  NodeId kernel;  // This can also be a host subscriber.
  std::uint32_t block;

  auto operator<=>(const BlockId&) const = default;
};

// Maps each block that is stuck for lack of credit to the blocks that could give it some. Any one of them is
// enough: this is the OR model of deadlock. The list is empty if that is unknown, or is up to another
// process.
using WaitForGraph = std::map<BlockId, std::vector<BlockId>>;

// The state of one kernel, the subject, and of everything downstream of it.
struct StallSnapshot {
  struct Kernel {
    std::string_view name;
    int device = 0;
    std::uint32_t blocks = 1;
    KernelState state = KernelState::Active;
    bool is_stopped = false;  // It is inactive or has ended, or else a YieldGuard keeps it off the GPU.
    bool has_messages = false;
  };
  // A route to another process that holds messages.
  struct Export {
    std::string_view sender, receiver;
    std::uint64_t messages;
    std::string silence;  // As in RemotePeers.
    bool is_stalled;      // Its receiver says so.
  };

  NodeId subject = 0;
  // The subject may be waiting for a reply, which any kernel downstream can delay.
  bool expects_reply = false;
  std::map<NodeId, Kernel> kernels{};
  WaitForGraph waits{};
  std::vector<Export> exports{};
  std::string replier_silence{};     // The silence of a bridge that owes the subject a reply.
  std::string_view lost_receiver{};  // A kernel downstream whose device was lost while a reply was expected.
};

// Names a kernel that is stopped, and says how to get at its messages.
[[nodiscard]] std::string remedy_for(const std::string& label, KernelState state);
// Returns the blocks that can never get credit, because they wait only for one another.
[[nodiscard]] WaitForGraph deadlocked_set(WaitForGraph waits);
// A cause that another host thread could still remove counts only if `past_stall_timeout`.
[[nodiscard]] Diagnosis diagnose_stall(const StallSnapshot& snapshot, bool past_stall_timeout);

}  // namespace perch::detail
