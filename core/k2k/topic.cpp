// Defines the operations of perch::Topic and perch::Subscription. A topic has no memory of its own:
// publishing sends one message over an ordinary link to each subscriber, so adding a member adds the links
// that are missing. Every function that changes the members returns once that has taken effect.
#include "core/k2k/host_subscriber.hpp"
#include "core/k2k/layout.hpp"
#include "core/k2k/message_types.hpp"
#include "core/k2k/route_change.hpp"
#include "core/k2k/validate.hpp"

namespace perch::detail {

class TopicState : public std::enable_shared_from_this<TopicState>, Noncopyable {
 public:
  TopicState(Runtime& of_device, const MessageType& of_type) : runtime(of_device), message_type(of_type) {
    const GraphLock lock(k2k.locks.graph);
    members.name = name = k2k.registry.allocate_name(runtime, "a new topic");
    k2k.graph.add_topic(members);
  }
  ~TopicState() {
    RouteChange change;
    change.serialize();
    k2k.graph.remove_topic(members);
    k2k.registry.free_name(runtime, name);
    change.prune(publishers());
  }

  [[nodiscard]] K2kNode& find(const KernelRef& kernel) const {
    return k2k.registry.find(KernelKey::on(kernel, runtime, "Topic"));
  }
  [[nodiscard]] std::vector<K2kNode*> publishers() const {
    std::vector<K2kNode*> nodes;
    for (const NodeId id : members.publishers) nodes.push_back(k2k.registry.find(id));
    return nodes;
  }

  // Has `add` extend a copy of the members, links every publisher to every subscriber, and commits both.
  void grow(FunctionRef<void(TopicMembers&)> add) {
    RouteChange change;
    change.serialize();
    change.reclaim();
    TopicMembers other = members;
    add(other);
    std::erase_if(other.publishers, [&](NodeId id) { return change.pin(id) == nullptr; });
    std::erase_if(other.subscribers, [&](const TopicMembers::Subscriber& each) {
      const K2kNode* const node = change.pin(each.receiver.id);
      return each.host == nullptr && (node == nullptr || node->is_closed());
    });

    std::vector<std::pair<HostSubscriber*, LinkSetPtr>> host_sets;
    for (const NodeId id : other.publishers) {
      K2kNode& publisher = *k2k.registry.find(id);
      for (const TopicMembers::Subscriber& each : other.subscribers) {
        std::vector<Pair> pairs;
        for (std::uint32_t block = 0; block < publisher.blocks(); ++block)
          pairs.push_back(each.pair_for(block));
        const auto kind = each.host != nullptr ? LinkSet::Kind::Host : LinkSet::Kind::Local;
        if (LinkSetPtr set = change.plan(kind, publisher, each.receiver, pairs); set && each.host != nullptr)
          host_sets.emplace_back(each.host, std::move(set));
      }
    }

    std::swap(members, other);
    GracePeriod grace;
    try {
      grace = change.commit(publishers());
    } catch (const Error&) {
      std::swap(members, other);
      throw;
    }
    for (const auto& [host, set] : host_sets) k2k.reconfigurer.retire(host->add(set), {});
    change.synchronize(grace);
  }

  K2kContext& k2k = k2k_context();
  Runtime& runtime;
  const MessageType message_type;
  DestinationId name;    // This copy can be read without a lock.
  TopicMembers members;  // The graph mutex guards this.
};

namespace {

template <class T>
T& unless_moved(T* object, std::string_view what) {
  require_not_forked();
  if (object == nullptr) raise(Status::InvalidState, "this ", what, " was moved from");
  return *object;
}

}  // namespace

std::shared_ptr<TopicState> make_topic(const Device& device, const MessageType& message_type) {
  return make_fork_safe<TopicState>(Access::runtime(device), message_type);
}

DestinationId name_of(TopicState* topic) { return unless_moved(topic, "Topic").name; }

void add_publisher(TopicState* topic, const KernelRef& kernel) {
  unless_moved(topic, "Topic").grow([&](TopicMembers& members) {
    const NodeId id = topic->find(kernel).id();
    if (!members.has_publisher(id)) members.publishers.push_back(id);
  });
}

void subscribe(TopicState* topic, const KernelRef& kernel, std::optional<std::size_t> block) {
  unless_moved(topic, "Topic").grow([&](TopicMembers& members) {
    const K2kNode& node = topic->find(kernel);
    if (members.has_subscriber(node.id()))
      raise(Status::InvalidState, "kernel '", node.instance().name(), "' subscribes to this topic already");
    members.subscribers.push_back(
        {node.as_receiver(topic->runtime),
         block ? std::optional(checked_block(node.instance(), *block)) : std::nullopt,
         accepted_type(node.instance().name(), node.instance().descriptor(), topic->message_type)});
  });
}

void unsubscribe(TopicState* topic, const KernelRef& kernel) {
  TopicMembers& members = unless_moved(topic, "Topic").members;
  RouteChange change;
  change.serialize();
  const K2kNode& node = topic->find(kernel);
  if (std::erase_if(members.subscribers, [&](const auto& each) { return each.receiver.id == node.id(); }) ==
      0)
    raise(Status::InvalidState, "kernel '", node.instance().name(), "' does not subscribe to this topic");
  change.synchronize(change.prune(topic->publishers()));
}

std::shared_ptr<HostSubscriber> subscribe_host(TopicState* topic, std::size_t capacity,
                                               std::size_t max_span_bytes) {
  const TypeInfo message = unless_moved(topic, "Topic").message_type.message;
  validate_subscription(capacity, max_span_bytes);
  const std::array signatures{Signature{message, {}}};
  const wire::RingShape shape = ring_shape_for(ProtocolSizes(signatures), capacity, max_span_bytes);
  auto host = make_fork_safe<HostSubscriber>(topic->shared_from_this(), message, shape);
  topic->grow([&](TopicMembers& members) {
    members.subscribers.push_back({.receiver = host->receiver(), .host = host.get()});
  });
  return host;
}

HostSubscriber::~HostSubscriber() {
  RouteChange change;
  change.serialize();
  std::erase_if(topic_->members.subscribers, [&](const auto& each) { return each.host == this; });
  std::vector<K2kNode*> senders;
  for (const LinkSetPtr& set : sets_) {
    senders.push_back(set->sender());
    topic_->k2k.graph.transition(set, LinkSet::State::Detached);
  }
  topic_->k2k.reconfigurer.retire(std::move(sets_), change.commit(senders));
  topic_->k2k.reconfigurer.reclaim(change.lock());
}

Runtime& runtime_of(const HostSubscriber& subscriber) { return subscriber.topic().runtime; }

Status receive(HostSubscriber* subscriber, FunctionRef<void(std::span<const std::byte>)> read, Wait wait) {
  Runtime& runtime = unless_moved(subscriber, "Subscription").topic().runtime;
  for (Waiter waiter(wait, Pacing::of(WaitPolicy::Adaptive, runtime.tuning().host_spins));
       !subscriber->try_receive(read);) {
    if (waiter.spin(1)) continue;
    if (runtime.residency().has_lost_device())
      return subscriber->try_receive(read) ? Status::Ok : Status::DeviceLost;
    if (!waiter.pause()) return waiter.why_over();
  }
  return Status::Ok;
}

}  // namespace perch::detail
