// The shortest path from a `forward` to the next block, for a handler whose `max_sends` is one.
//
// An ordinary send looks its route up, claims a slot by an atomic, and stores a packet from one thread, one
// pair after another. Here the first warp finds the cached route's next slot while it waits for a message.
// The leader then only copies its message to an outbox in shared memory, and after the handler the warp
// writes the packet in one store, a pair in each lane.
//
// Invariants
//  1. The block handles one message between `prepare` and `flush`, and that may send only once. So a forward
//     that is within the quota is the only user of the tx endpoint, and needs no atomic to claim its slot.
//  2. The leader is the warp's first lane.
#pragma once

#include <new>

#include "perch/detail/kernel/k2k/cached_route.hpp"
#include "perch/detail/kernel/k2k/credits.hpp"
#include "perch/detail/meta/message_traits.hpp"

namespace perch::detail {

class PreparedForward {
 public:
  PERCH_DEVICE PreparedForward(const LaunchContext& thread, const K2kView& k2k, wire::FastLoopShared& shared,
                               std::uint32_t lane)
      : thread_(thread), k2k_(k2k), outbox_(shared.outbox.data()), lane_(lane) {}

  // The first warp calls this before it polls.
  PERCH_DEVICE void prepare() {
    // A handler that does not forward is spared this.
    if (!thread_.warp_any(has_forwarded_)) return;
    const CachedRoute cached = CachedRoute::load(k2k_);
    const wire::Endpoint& tx = k2k_.tx()[cached.tx()];
    const bool has_lanes = tx.shape.pair_count <= thread_.lane_count();
    WordPair* const pair = as<WordPair>(tx.ring + tx.shape.packet_at(tx.position)) + lane_;
    route_ = has_lanes ? cached : CachedRoute();
    pair_ = opaque(thread_, lane_ < tx.shape.pair_count ? pair : nullptr);
    flag_ = opaque(thread_, tx.shape.flag(tx.position));
    is_system_ = thread_.warp_any(tx.shape.location == wire::RingLocation::System);
  }

  // The leader calls this. It returns false if the message needs an ordinary send.
  template <class Message>
  [[nodiscard]] PERCH_DEVICE bool try_stage(DestinationId to, const Message& message, wire::ReplyToken token,
                                            Reservation reservation) {
    if constexpr (MessageTraits<Message>::info.fits(wire::reply_buffer_bytes)) {
      has_forwarded_ = true;
      // These stores overlap the atomic that makes the reservation.
      new (outbox_) Message(message);
      head_ = wire::PacketHeader::make(to.type, sizeof(Message)).head(token);
      return is_staged_ = route_.leads_to(to) && reservation.allows_fast_path();
    }
    return false;
  }

  // The first warp calls this after the handler.
  template <bool Ordered>
  PERCH_DEVICE void flush() {
    constexpr std::uint32_t pairs = wire::reply_buffer_bytes / sizeof(wire::Payload12);
    thread_.sync_warp();
    // The receiver ignores what follows the message. Atomic loads stay ahead of the vote, and so overlap it.
    std::uint32_t* const part = as<std::uint32_t>(outbox_) + 3 * least(lane_ - 1, pairs - 1);
    const wire::Payload12 body{BlockRef<std::uint32_t>(part[0]).load(),
                               BlockRef<std::uint32_t>(part[1]).load(),
                               BlockRef<std::uint32_t>(part[2]).load()};
    const bool stores = thread_.warp_any(is_staged_) && pair_ != nullptr;
    const WordPair pair = (lane_ == 0 ? head_ : body).pair(flag_);
    if (Ordered && stores) fence_link(is_system_, std::memory_order::release);
    if (stores) backend::store_pair(pair_, pair);
    if (!is_staged_) return;
    wire::Endpoint& tx = k2k_.tx()[route_.tx()];
    consume_credit(k2k_, tx, tx.position++);
    is_staged_ = false;
  }

 private:
  const LaunchContext& thread_;
  K2kView k2k_;
  std::byte* outbox_;
  std::uint32_t lane_;
  CachedRoute route_;
  WordPair* pair_ = nullptr;  // This lane's part of the next packet, if it has one.
  std::uint32_t flag_ = 0;
  bool is_system_ = false;
  // These three are set only in the leader.
  bool is_staged_ = false;
  bool has_forwarded_ = false;
  wire::Payload12 head_{};
};

}  // namespace perch::detail
