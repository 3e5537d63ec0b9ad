// A link set: the links from one sender to one receiver that one change of routes created, and their memory.
// It is an edge of the route graph. perch/detail/protocol/link.hpp has the invariants of a link.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "core/support/waiter.hpp"
#include "perch/detail/abi/allocation.hpp"
#include "perch/detail/abi/routing.hpp"
#include "perch/detail/protocol/link.hpp"

namespace perch::detail {

class K2kNode;
class RemotePeers;
class Resident;

// A kernel as the user names it.
struct KernelKey {
  const Runtime* runtime;
  std::string_view name;
  const KernelInstance* instance = nullptr;  // A handle sets this, because a name can be used again.

  // A name that comes without a device is looked up on `runtime`.
  [[nodiscard]] static KernelKey of(const KernelRef& kernel, const Runtime& runtime);
  // Also throws if the kernel is on another device than `owner`, which is a topic or a bridge.
  [[nodiscard]] static KernelKey on(const KernelRef& kernel, const Runtime& runtime, std::string_view owner);
};

// Identifies a kernel or a host subscriber, and is never reused. A kernel's id is the generation of its
// DestinationId, and those of host subscribers start above every generation.
using NodeId = std::uint64_t;

// The epochs that may still use an old routing table: for each kernel, the last that was launched before the
// table changed. As in RCU, what the old table pointed to can be freed once all of them have ended.
using GracePeriod = std::vector<std::pair<NodeId, std::uint64_t>>;

// The sending and the receiving block of a link.
struct Pair {
  std::uint32_t from, to;

  auto operator<=>(const Pair&) const = default;
};

// Compares two positions of a link, which wrap around. The two mirrors lag independently, so the receiver's
// can be ahead.
[[nodiscard]] constexpr bool is_behind(std::uint32_t handled, std::uint32_t sent) {
  return static_cast<std::int32_t>(sent - handled) > 0;
}

struct Link {
  Pair blocks{};
  std::byte* ring = nullptr;
  std::uint32_t* sent = nullptr;     // The tx endpoint's mirror, in host memory.
  std::uint32_t* handled = nullptr;  // The rx endpoint's mirror.
  // Whether the sender's table has this link while its set is open. The graph mutex guards it.
  bool is_routed = false;
  // Whether the user has asked for it as a route. If not, it is routed only for as long as a topic needs it.
  bool is_explicit = false;

  [[nodiscard]] std::uint32_t messages() const {
    const std::uint32_t first = std::atomic_ref(*handled).load();
    const std::uint32_t end = std::atomic_ref(*sent).load();
    return is_behind(first, end) ? end - first : 0;
  }
  [[nodiscard]] bool has_messages() const { return messages() > 0; }
  // Returns the position up to which the receiver has freed slots. The ring must be in host memory.
  [[nodiscard]] std::atomic_ref<std::uint32_t> head() const {
    return std::atomic_ref(*reinterpret_cast<std::uint32_t*>(ring));
  }
};

// What a sender must know of a receiver. Bridges send it to one another as it is.
struct ReceiverInfo {
  DestinationId name;  // This is empty for a host subscriber, which has no address.
  std::uint32_t blocks = 0;
  std::uint32_t max_reply_bytes = 0;
  wire::RingShape shape{};
};

struct Receiver : ReceiverInfo {
  std::string label{};  // How an error about the sender names this receiver.
  NodeId id = name.generation;
};

// The plain values of a link set, which are all that a routing table is built from.
struct LinkSetDesc {
  enum class Kind : std::uint8_t {
    Cluster,  // A kernel's own links, from each block to every block of its cluster.
    Reply,    // A kernel's own reply rings.
    Local,    // From a kernel to a kernel of this process, on any device.
    Export,   // From a kernel to a bridge, which copies the messages to an Import in another process.
    Import,   // From a bridge to a kernel.
    Host,     // From a kernel to a host subscriber.
  };

  Kind kind;
  Receiver receiver;
  wire::RingShape shape = receiver.shape;  // This also says where the rings are.
  std::vector<Link> links{};

  // Whether the set is a route, as opposed to a fixed part of a kernel.
  [[nodiscard]] bool is_route() const { return kind >= Kind::Local; }
};

// What K2K and a bridge tell each other about an Export or an Import, without a lock.
struct RemoteEnd {
  std::shared_ptr<const RemotePeers> peers;  // For an Export, the bridge that carries it.
  std::atomic<bool> is_refused = false;      // The receiver accepts no more, and the sender must be told.
  std::atomic<bool> is_finished = false;     // The bridge will write no more to this Import.
  std::atomic<bool> is_stalled = false;  // The receiver is stopped, or waits for kernels that are not busy.
  // While the receiver is stalled, this changes whenever something that it waits for makes progress.
  std::atomic<std::uint64_t> progress = 0;
};

class LinkSet : public LinkSetDesc {
 public:
  // route_graph.hpp shows the transitions.
  enum class State : std::uint8_t {
    Detached,  // The set is not in the graph, because it is only planned or is waiting to be freed.
    Open,      // The sender's table has it.
    Closed,    // The sender's table no longer has it, but the receiver still drains it.
    Orphaned,  // The sender is gone, but the receiver still drains it.
  };

  // Creates a link for each of the sorted `pairs`. For a route, it allocates the rings on `runtime`. An end
  // that is not a kernel of this process has no node.
  LinkSet(Runtime& runtime, Kind of_kind, const Receiver& of_receiver, std::span<const Pair> pairs,
          K2kNode* from_node = nullptr, K2kNode* to_node = nullptr);

  [[nodiscard]] std::uint64_t messages() const {
    std::uint64_t count = 0;
    for (const Link& link : links) count += link.messages();
    return count;
  }

  [[nodiscard]] bool has_messages() const { return std::ranges::any_of(links, &Link::has_messages); }
  // Whether a bridge may still write to this set.
  [[nodiscard]] bool is_live_import() const { return kind == Kind::Import && !remote.is_finished; }

  void set_rings(Allocation memory) {
    rings = std::move(memory);
    for (std::size_t at = 0; at < links.size(); ++at) links[at].ring = &rings.bytes()[at * shape.bytes()];
  }

  Allocation rings;
  std::string sender_label;  // How a dead letter names its sender.
  // For a route within one device, this identifies the sender to the residency manager. It may dangle.
  const Resident* local_sender = nullptr;
  RemoteEnd remote;

  // ---- Under the graph mutex ----

  [[nodiscard]] State state() const { return state_; }
  // Returns the sending kernel, if there is one and the set is Open or Closed.
  [[nodiscard]] K2kNode* sender() const {
    return state_ == State::Open || state_ == State::Closed ? from_ : nullptr;
  }

  K2kNode* const to;    // The receiving kernel. It may be gone once the set is Detached.
  GracePeriod closing;  // The sender's epochs that may not know yet that the set is Closed.

 private:
  friend class RouteGraph;

  K2kNode* from_;
  State state_ = State::Detached;
  std::shared_ptr<std::uint32_t> mirrors_;
};

using LinkSetPtr = std::shared_ptr<LinkSet>;
using LinkSets = std::vector<LinkSetPtr>;

// Moves the matching items out of a list, so that the caller can destroy them without the graph mutex.
template <class T>
[[nodiscard]] std::vector<T> extract_if(std::vector<T>& items, const auto& matches) {
  const auto tail = std::ranges::partition(items, [&](T& item) { return !matches(item); });
  std::vector<T> extracted(std::move_iterator(tail.begin()), std::move_iterator(tail.end()));
  items.erase(tail.begin(), tail.end());
  return extracted;
}

}  // namespace perch::detail
