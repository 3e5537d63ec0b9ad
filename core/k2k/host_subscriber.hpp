// The state behind a perch::Subscription. The host is the receiver of one ring, in coherent memory, for each
// block that publishes to the topic. It has no rx mirror: its position in a ring is the ring's head.
#pragma once

#include "core/k2k/host_packet.hpp"
#include "core/k2k/node.hpp"
#include "perch/detail/abi/routing.hpp"

namespace perch::detail {

class HostSubscriber {
 public:
  HostSubscriber(std::shared_ptr<TopicState> topic, TypeInfo message, wire::RingShape shape)
      : topic_(std::move(topic)),
        message_(message),
        receiver_{{{}, 1, 0, shape}, "the host's subscription", next_id_++} {}
  // Leaves the topic, without waiting for that to take effect. topic.cpp defines this.
  ~HostSubscriber();

  [[nodiscard]] TopicState& topic() const { return *topic_; }
  [[nodiscard]] const Receiver& receiver() const { return receiver_; }

  // Passes the next message to `read`, if one has arrived. The rings are polled round-robin.
  [[nodiscard]] bool try_receive(FunctionRef<void(std::span<const std::byte>)> read) {
    const std::scoped_lock lock(mutex_);
    HostPacket packet{};
    for (std::size_t tries = 0; tries < links_.size(); ++tries) {
      const Link& link = *links_[next_link_++ % links_.size()];
      const std::uint32_t position = link.head().load();
      if (!packet.read(link.ring, receiver_.shape, position)) continue;
      read(packet.message(message_));
      link.head().store(position + 1);
      return true;
    }
    return false;
  }

  [[nodiscard]] bool has_message() {
    const std::scoped_lock lock(mutex_);
    HostPacket packet{};
    return std::ranges::any_of(links_, [&](const Link* link) {
      return packet.read(link->ring, receiver_.shape, link->head().load());
    });
  }

  // Starts to read a set. Returns those that it stops reading, because they are orphaned and drained. The
  // caller holds the graph mutex.
  [[nodiscard]] LinkSets add(const LinkSetPtr& set) {
    const std::scoped_lock lock(mutex_);
    LinkSets dropped = extract_if(sets_, [](const LinkSetPtr& each) {
      return each->state() == LinkSet::State::Orphaned && std::ranges::all_of(each->links, is_drained);
    });
    sets_.push_back(set);
    links_.clear();
    for (const LinkSetPtr& each : sets_) {
      for (const Link& link : each->links) links_.push_back(&link);
    }
    return dropped;
  }

 private:
  static bool is_drained(const Link& link) {
    return link.head().load() == std::atomic_ref(*link.sent).load();
  }

  static inline std::atomic<NodeId> next_id_ = NodeId{1} << 32U;

  std::shared_ptr<TopicState> topic_;
  TypeInfo message_;
  Receiver receiver_;
  LinkSets sets_;  // The graph mutex guards this.

  std::mutex mutex_;  // Guards the members below, and the heads of the rings.
  std::vector<const Link*> links_;
  std::size_t next_link_ = 0;
};

[[nodiscard]] Runtime& runtime_of(const HostSubscriber& subscriber);

}  // namespace perch::detail
