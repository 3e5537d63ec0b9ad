// Finds the parts of an RxSlot, which holds one received message in shared memory, and sends its reply.
#pragma once

#include "perch/detail/kernel/block.hpp"
#include "perch/detail/kernel/reply.hpp"

namespace perch::detail {

template <class Handler>
class RxSlotView {
  static constexpr bool accepts_span = sizes_for<Handler>.accepts_span;
  static constexpr bool has_reply = sizes_for<Handler>.reply_bytes > 0;
  static constexpr bool has_long_replies = sizes_for<Handler>.has_long_replies;

 public:
  static constexpr bool is_ordered = ordering_of<Handler>() == Ordering::ReleaseAcquire;

  // These two are constants, apart from the ring's capacity, unless a message can be a span.
  [[nodiscard]] PERCH_DEVICE static wire::PollerLayout layout(const K2kView& k2k) {
    constexpr wire::PollerLayout fixed =
        wire::poller_layout(wire::packet_pairs(sizes_for<Handler>.inline_bytes), has_reply);
    return accepts_span ? k2k.params().poller : fixed;
  }
  [[nodiscard]] PERCH_DEVICE static wire::RingShape ring_shape(const K2kView& k2k) {
    constexpr std::uint32_t max_bytes = sizes_for<Handler>.message_bytes;
    constexpr std::uint32_t inline_bytes = sizes_for<Handler>.inline_bytes;
    if constexpr (accepts_span) return k2k.params().shape;
    return wire::RingShape::make(max_bytes, inline_bytes, k2k.params().shape.log2_capacity);
  }

  PERCH_DEVICE RxSlotView(const K2kView& k2k, std::uint32_t poller) : k2k_(k2k), poller_(poller) {}

  [[nodiscard]] PERCH_DEVICE std::uint32_t poller() const { return poller_; }
  [[nodiscard]] PERCH_DEVICE wire::RxSlot& header() const { return k2k_.rx_slot(poller_, layout(k2k_)); }
  // Returns where the data of a packet goes, from its first pair on.
  [[nodiscard]] PERCH_DEVICE wire::Payload12* packet() const {
    return as<wire::Payload12>(front() + offsetof(wire::RxSlot, header));
  }
  [[nodiscard]] PERCH_DEVICE std::byte* inline_message() const { return front() + sizeof(wire::RxSlot); }
  [[nodiscard]] PERCH_DEVICE std::byte* short_reply() const { return front() + layout(k2k_).reply; }

  // Returns the handler's number for the message's type. That is `wire::max_types` for an Unanswered that the
  // handler does not accept.
  [[nodiscard]] PERCH_DEVICE std::uint32_t type() const { return type_of(header().header); }
  [[nodiscard]] PERCH_DEVICE static std::uint32_t type_of(wire::PacketHeader packet) {
    const std::uint32_t sent = packet.type();
    return sent == wire::PacketHeader::lost ? HandlerTraits<Handler>::template find<Unanswered>() : sent;
  }
  // Whether a message of this type is at `RxSlot::payload`, and not inline.
  [[nodiscard]] PERCH_DEVICE bool is_in_payload_slot(std::uint32_t type) const {
    constexpr std::uint64_t payload_types = sizes_for<Handler>.payload_types;
    return ring_shape(k2k_).has_payload_slots() && HandlerTraits<Handler>::is_among(payload_types, type);
  }
  // A long reply that nobody waits for, or that fits the requester's packet, goes to the poller's buffer.
  [[nodiscard]] PERCH_DEVICE std::byte* long_reply(wire::ReplyToken token) const {
    if constexpr (!has_long_replies) return nullptr;
    return token.has_payload() ? token.payload() : k2k_.reply_buffer(poller_);
  }

  // Every thread of `group` calls this after the handler and a barrier. Only a long reply has a size in its
  // outcome.
  PERCH_DEVICE void reply(wire::ReplyToken token, wire::Outcome outcome, ThreadGroup group) const {
    const bool has_payload = has_long_replies && token.has_payload();
    if (is_ordered || has_payload)
      backend::fence_device_or_system(token.is_in_host_memory(), std::memory_order::release);
    std::span<const std::byte> body(short_reply(), has_reply ? wire::reply_buffer_bytes : 0);
    if (has_long_replies && !has_payload && !outcome.failed() && outcome.value() > 0)
      body = {k2k_.reply_buffer(poller_), outcome.value() + sizeof(wire::Payload12) - 1};
    complete(token, outcome, body, group);
  }

 private:
  [[nodiscard]] PERCH_DEVICE std::byte* front() const { return reinterpret_cast<std::byte*>(&header()); }

  K2kView k2k_;
  std::uint32_t poller_;
};

}  // namespace perch::detail
