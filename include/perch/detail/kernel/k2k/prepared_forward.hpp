// The shortest path from a `forward` to the next block, for a handler whose `max_sends` is one.
//
// An ordinary send looks its route up, claims a slot by an atomic, and stores a packet from one thread, one
// pair after another. Here the first warp finds the cached route's next slot while it waits for a message.
// The leader then only copies its message to an outbox in shared memory, and after the handler the warp
// writes the packet in one store, a pair in each lane.
//
// Invariants
//  1. The block handles one message between a check of `has_changed` and `flush`, and that may send only
//     once. So a forward that is within the quota is the only user of the tx endpoint, and needs no atomic to
//     claim its slot.
//  2. The leader is the warp's first lane.
#pragma once

#include <new>
#include <utility>

#include "perch/detail/kernel/k2k/cached_route.hpp"
#include "perch/detail/kernel/k2k/credits.hpp"
#include "perch/detail/meta/message_traits.hpp"

namespace perch::detail {

class PreparedForward {
 public:
  PERCH_DEVICE PreparedForward(const LaunchContext& thread, const K2kView& k2k, wire::FastLoopShared& shared,
                               std::uint32_t lane)
      : thread_(thread), k2k_(k2k), outbox_(shared.outbox.data()), lane_(lane) {}

  // The first warp calls this before its first poll, and whenever some lane has found that `has_changed`.
  PERCH_DEVICE void prepare() {
    // A handler that does not forward is spared this.
    if (!is_wanted_ && !thread_.warp_any(has_missed_)) return;
    is_wanted_ = true;
    has_missed_ = false;
    const CachedRoute cached = CachedRoute::load(k2k_);
    tx_ = k2k_.tx() + cached.tx();
    const wire::RingShape shape = tx_->shape;
    route_ = shape.pair_count <= thread_.lane_count() ? cached : CachedRoute();
    has_pair_ = lane_ < shape.pair_count;
    is_system_ = shape.location == wire::RingLocation::System;
    move_to(tx_->position);
  }

  // Returns whether a forward has found another route prepared, or an ordinary send has taken the slot.
  [[nodiscard]] PERCH_DEVICE bool has_changed() const {
    const bool has_moved = tx_->position != position_;
    return has_missed_ || (is_wanted_ && has_moved);
  }

  // The leader calls this. It returns false if the message needs an ordinary send.
  template <class Message>
  [[nodiscard]] PERCH_DEVICE bool try_stage(DestinationId to, const Message& message, wire::ReplyToken token,
                                            Reservation reservation) {
    if constexpr (MessageTraits<Message>::info.fits(wire::reply_buffer_bytes)) {
      // These stores overlap the atomic that makes the reservation.
      new (outbox_) Message(message);
      head_ = wire::PacketHeader::make(to.type, sizeof(Message)).head(token);
      has_missed_ = !route_.leads_to(to);
      return is_staged_ = !has_missed_ && reservation.allows_fast_path();
    }
    return false;
  }

  // The first warp calls this after the handler.
  template <bool Ordered>
  PERCH_DEVICE void flush() {
    constexpr std::uint32_t pairs = wire::reply_buffer_bytes / sizeof(wire::Payload12);
    thread_.sync_warp();
    // The receiver ignores what follows the message. Atomic loads stay ahead of the vote, and so overlap it.
    std::uint32_t* const part =
        as<std::uint32_t>(outbox_) + static_cast<std::size_t>(3 * least(lane_ - 1, pairs - 1));
    const wire::Payload12 body{BlockRef<std::uint32_t>(part[0]).load(),
                               BlockRef<std::uint32_t>(part[1]).load(),
                               BlockRef<std::uint32_t>(part[2]).load()};
    const bool is_staged = thread_.warp_any(is_staged_);
    const bool stores = is_staged && has_pair_;
    const WordPair pair = (lane_ == 0 ? head_ : body).pair(flag_);
    if (Ordered && stores) fence_link(is_system_, std::memory_order::release);
    if (stores) backend::store_pair(pair_, pair);
    if (std::exchange(is_staged_, false)) {
      tx_->position = position_ + 1;
      consume_credit(k2k_, *tx_, position_);
    }
    move_to(position_ + (is_staged ? 1 : 0));
  }

 private:
  PERCH_DEVICE void move_to(std::uint32_t position) {
    position_ = position;
    const wire::RingShape shape = tx_->shape;
    pair_ = as<WordPair>(tx_->ring + shape.packet_at(position)) + lane_;
    flag_ = shape.flag(position);
  }

  const LaunchContext& thread_;
  K2kView k2k_;
  std::byte* outbox_;
  std::uint32_t lane_;
  bool is_wanted_ = false;
  CachedRoute route_;
  wire::Endpoint* tx_ = k2k_.tx();
  bool has_pair_ = false;  // A packet has a pair for this lane.
  bool is_system_ = false;
  std::uint32_t position_ = 0;
  WordPair* pair_ = nullptr;  // This lane's part of the next packet.
  std::uint32_t flag_ = 0;
  // These three are set only in the leader.
  bool is_staged_ = false;
  bool has_missed_ = false;
  wire::Payload12 head_{};
};

}  // namespace perch::detail
