// The send path of K2K: looks a destination up in the routing table, claims a slot of the link, and writes
// the packet. protocol/link.hpp has the invariants.
#pragma once

#include <new>

#include "perch/detail/kernel/host/call_writer.hpp"
#include "perch/detail/kernel/k2k/credits.hpp"
#include "perch/detail/kernel/k2k/prepared_slot.hpp"
#include "perch/detail/meta/message_traits.hpp"

namespace perch::detail {

// One thread or a whole warp sends a message. `once` calls a function in one of those threads, and gives all
// of them its result.
struct OneThread {
  [[nodiscard]] static constexpr ThreadGroup group() { return {0, 1}; }
  [[nodiscard]] PERCH_DEVICE static auto once(const auto& function) { return function(); }
  static constexpr void sync() {}
};

struct WholeWarp {
  const LaunchContext& thread;

  [[nodiscard]] PERCH_DEVICE ThreadGroup group() const { return {thread.lane(), thread.lane_count()}; }
  [[nodiscard]] PERCH_DEVICE auto once(const auto& function) const {
    return thread.shuffle(thread.lane() == 0 ? function() : decltype(function()){}, 0);
  }
  PERCH_DEVICE void sync() const { thread.sync_warp(); }
};

// The reply to a Send is dropped, the reply to an Ask returns to this block, and the reply to a Forward goes
// to whoever waits for the current message's.
enum class SendKind : std::uint8_t { Send, Ask, Forward };

struct SendMode {
  SendKind kind = SendKind::Send;
  TypeInfo reply{};
  std::uint32_t reply_type = 0;  // For an Ask, this is the handler's number for the type of the reply.

  [[nodiscard]] constexpr bool awaits_span() const { return reply.is_span && kind != SendKind::Send; }
  [[nodiscard]] constexpr bool awaits_long_reply() const {
    return !reply.fits(wire::max_packet_bytes) && kind != SendKind::Send;
  }
};

struct SendArgs : SendMode {
  // The token that a Forward passes on, which is otherwise empty. The send clears it if the current message
  // has failed, so that whoever waits for that gets the failure, and not the receiver's reply.
  wire::ReplyToken& token;
  Reservation reservation{};
  const PreparedSlot* prepared = nullptr;
};

// A traced kernel has an Observer, which is called with the endpoint and the position of each packet. A
// scheduled kernel does not count its credit down; see kernel/sched/send_credit.hpp.
template <class Senders, bool Ordered, bool ConsumesCredit, class Observer>
class LinkWriter {
 public:
  PERCH_DEVICE LinkWriter(const K2kView& k2k, Senders senders, Observer observer)
      : k2k_(k2k), senders_(senders), observer_(observer) {}

  template <class Message>
  [[nodiscard]] PERCH_DEVICE Status send(DestinationId to, const Message& message,
                                         const SendArgs& args) const {
    if (try_prepared(to, message, args)) return Status::Ok;
    // The address of the cached route does not depend on the destination, which saves two dependent reads.
    const CachedRoute cached = CachedRoute::load(k2k_);
    Route route{cached.tx(), to.type};
    if (args.kind == SendKind::Ask || args.awaits_span() || !cached.leads_to(to) ||
        !args.reservation.allows_fast_path()) [[unlikely]] {
      if (const Status status = find_route(to, args, span_bytes(message), route); status != Status::Ok)
        return status;
      if (route.tx == wire::NextHop::nowhere) return Status::Ok;
      if (args.reservation.has_failed()) args.token = {};
    }
    if (!fits(span_bytes(message), route.tx)) return Status::MessageTooLarge;
    set_holder(to, message);
    const wire::ReplyToken token = args.kind == SendKind::Ask ? reserve_reply(args) : args.token;
    for (;;) {
      write(k2k_.tx()[route.tx], route.type, message, token, args.awaits_long_reply());
      if (route.next == route.end) return Status::Ok;
      const wire::NextHop hop = k2k_.next_hops()[route.next];
      route = {hop.tx, hop.type, route.next + 1, route.end};
    }
  }

 private:
  static constexpr bool is_observed = !std::same_as<Observer, Nothing>;

  // A message's first hop, and for a topic the range of its other hops in the table.
  struct Route {
    std::uint32_t tx = 0, type = 0;
    std::uint32_t next = 0, end = 0;
  };

  // The size of any other message was checked when the route was made.
  template <class Message>
  static constexpr std::size_t span_bytes(const Message& message) {
    if constexpr (MessageTraits<Message>::info.is_span)
      return message.size_bytes();
    else
      return 0;
  }
  [[nodiscard]] PERCH_DEVICE bool fits(std::size_t bytes, std::uint32_t tx) const {
    return bytes <= k2k_.tx()[tx].shape.max_bytes;
  }

  // ---- Routing ----

  // For a topic with no subscriber this succeeds, with a route that leads nowhere.
  [[nodiscard]] PERCH_DEVICE Status find_route(DestinationId to, const SendArgs& args, std::size_t bytes,
                                               Route& route) const {
    // A terminating kernel has no route to itself. It must not ask, or it might never end.
    if (args.kind == SendKind::Ask && find(k2k_.self(0)) == nullptr) return Status::Terminated;
    wire::RouteEntry* const entry = find(to);
    if (entry == nullptr)
      return to.generation == k2k_.params().generation ? Status::Terminated : Status::NoRoute;
    const std::span<const wire::NextHop> hops(k2k_.next_hops() + entry->first_hop, entry->next_hops);
    if (entry->is_topic != 0) {
      if (args.kind != SendKind::Send) return Status::WrongType;
      PERCH_DETAIL_ROLLED
      for (const wire::NextHop hop : hops) {
        if (!fits(bytes, hop.tx)) return Status::MessageTooLarge;
      }
      const wire::NextHop first = hops.empty() ? wire::NextHop{wire::NextHop::nowhere, 0} : hops[0];
      route = {first.tx, first.type, entry->first_hop + 1U,
               std::uint32_t{entry->first_hop} + entry->next_hops};
    } else {
      const bool is_round_robin = to.block == DestinationId::any_block && hops.size() > 1;
      const std::uint32_t index = is_round_robin
                                      ? senders_.once([&] { return next_block(*entry, hops, args.kind); })
                                  : to.block == DestinationId::any_block ? 0
                                                                         : to.block;
      if (index >= hops.size() || !is_usable(hops[index], args.kind)) return Status::NoRoute;
      if (args.awaits_span() && entry->max_reply_bytes > k2k_.max_span_bytes()) return Status::ReplyTooLarge;
      route.tx = hops[index].tx;
      if (!is_round_robin) CachedRoute::store(k2k_, to, route.tx);
    }
    return args.reservation.is_within_quota() ? Status::Ok : Status::TooManySends;
  }

  [[nodiscard]] PERCH_DEVICE wire::RouteEntry* find(DestinationId to) const {
    PERCH_DETAIL_ROLLED
    for (std::uint32_t slot = to.slot; slot < k2k_.counts().routes;) {
      wire::RouteEntry* const entry = k2k_.routes() + slot;
      if (entry->generation == 0) break;
      if (entry->generation == to.generation) [[likely]]
        return entry;
      slot = (slot + 1) % wire::max_destinations;
      if (slot == to.slot) break;
    }
    return nullptr;
  }

  // A block cannot ask itself. That would take two slots of its own links, and could use up their last
  // credit.
  static constexpr bool is_usable(wire::NextHop hop, SendKind kind) {
    return hop.tx != wire::NextHop::nowhere && (kind != SendKind::Ask || hop.tx != wire::self_link);
  }

  // Picks the next reachable block in round-robin order. The cursor is not saved, so each epoch starts one
  // block further on.
  [[nodiscard]] PERCH_DEVICE std::uint32_t next_block(wire::RouteEntry& entry,
                                                      std::span<const wire::NextHop> hops,
                                                      SendKind kind) const {
    const auto start = static_cast<std::uint32_t>(k2k_.epoch()) + k2k_.self(0).block;
    std::uint32_t index = (start + BlockRef<std::uint32_t>(entry.cursor).fetch_add(1)) % entry.next_hops;
    std::uint32_t skipped = 0;
    PERCH_DETAIL_ROLLED
    for (; skipped < entry.next_hops && !is_usable(hops[index], kind); ++skipped)
      index = (index + 1) % entry.next_hops;
    if (skipped > 0) BlockRef<std::uint32_t>(entry.cursor).fetch_add(skipped);
    return index;
  }

  // ---- Writing ----

  // Tells the host which other kernel is about to get a ServerCall. The send can no longer be refused.
  template <class Message>
  PERCH_DEVICE void set_holder([[maybe_unused]] DestinationId to,
                               [[maybe_unused]] const Message& message) const {
    if constexpr (is_server_call<Message>) {
      if (to.generation != k2k_.params().generation)
        CallWriter<void>(message.responder).set_holder(to.generation);
    }
  }

  template <class Message>
  [[nodiscard]] PERCH_DEVICE bool try_prepared(DestinationId to, const Message& message,
                                               const SendArgs& args) const {
    if constexpr (MessageTraits<Message>::info.fits(wire::max_inline_bytes) &&
                  std::same_as<Senders, OneThread>) {
      if (args.prepared == nullptr || args.kind == SendKind::Ask || args.awaits_long_reply()) return false;
      const auto [route, slot] = *args.prepared;
      const bool is_routed = route.leads_to(to);
      const bool is_allowed = args.reservation.allows_fast_path();
      // With `&&`, nvcc puts the stores behind a taken branch.
      if (!(is_routed & is_allowed)) return false;  // NOLINT(readability-implicit-bool-conversion)
      set_holder(to, message);
      if (Ordered) fence(std::memory_order::release);
      write_value(slot, wire::PacketHeader::make(to.type, sizeof(Message)).head(args.token), message);
      wire::Endpoint& tx = k2k_.tx()[route.tx()];
      tx.position = slot.position + 1;
      consume_credit(k2k_, tx, slot.position);
      if constexpr (is_observed) observer_(tx, slot.position);
      return true;
    }
    return false;
  }

  [[nodiscard]] PERCH_DEVICE std::uint32_t claim_slot(wire::Endpoint& tx) const {
    return senders_.once(
        [&] { return BlockRef<std::uint32_t>(k2k_.unaggregated(tx.position)).fetch_add(1); });
  }

  // Claims the next slot of the block's reply link, and returns a token for it.
  [[nodiscard]] PERCH_DEVICE wire::ReplyToken reserve_reply(const SendMode& mode) const {
    using Place = wire::ReplyToken::Place;
    wire::Endpoint& link = k2k_.tx()[wire::reply_link];
    const std::uint32_t position = claim_slot(link);
    if (senders_.group().rank == 0) consume_credit(k2k_, link, position);
    return wire::ReplyToken::make(
        reinterpret_cast<std::uintptr_t>(link.ring + link.shape.packet_at(position)), link.shape.pair_count,
        link.shape.flag(position), mode.reply_type,
        link.shape.location == wire::RingLocation::System ? Place::HostPacket : Place::DevicePacket,
        link.shape.has_payload_slots() && !mode.reply.fits(wire::max_inline_bytes));
  }

  template <class Message>
  PERCH_DEVICE void write(wire::Endpoint& tx, std::uint32_t type, const Message& message,
                          wire::ReplyToken token, bool awaits_long_reply) const {
    constexpr TypeInfo info = MessageTraits<Message>::info;
    std::byte* const memory = tx.ring;
    const wire::RingShape ring = tx.shape;
    const TxSlot slot(memory, ring, claim_slot(tx));
    const auto bytes = static_cast<std::uint32_t>(info.is_span ? span_bytes(message) : info.bytes);
    const bool in_payload_slot = info.is_span ? ring.has_payload_slots() : !info.fits(wire::max_inline_bytes);
    if (in_payload_slot) write_payload(message, memory + ring.payload_at(slot.position));
    if (Ordered || in_payload_slot || awaits_long_reply) {
      senders_.sync();
      backend::fence_device_or_system(slot.is_system, std::memory_order::release);
    }

    const wire::Payload12 head = wire::PacketHeader::make(type, bytes).head(token);
    if constexpr (info.is_span) {
      const ThreadGroup group = senders_.group();
      PERCH_DETAIL_ROLLED
      for (std::uint32_t at = group.rank; at < slot.pair_count; at += group.size) {
        const wire::Payload12 part = part_of(message.data(), in_payload_slot || at == 0 ? 0 : bytes, at - 1);
        slot.store(at, at == 0 ? head : part);
      }
      // No lane may change the span's elements while another is still reading them.
      senders_.sync();
    } else {
      write_value(slot, head, message);
    }
    if (ConsumesCredit && senders_.group().rank == 0) consume_credit(k2k_, tx, slot.position);
    if constexpr (is_observed) {
      if (senders_.group().rank == 0) observer_(tx, slot.position);
    }
  }

  // Stores a packet, with the value if that fits.
  template <class Message>
  PERCH_DEVICE static void write_value(const TxSlot& slot, wire::Payload12 head, const Message& message) {
    constexpr TypeInfo info = MessageTraits<Message>::info;
    constexpr std::uint32_t filled = info.fits(wire::max_inline_bytes) ? wire::packet_pairs(info.bytes) : 1;
    slot.store(0, head);
    if constexpr (filled > 1) {
      wire::Payload12 body[filled - 1] = {};  // NOLINT(*-avoid-c-arrays)
      __builtin_memcpy(body, static_cast<const void*>(&message), sizeof(Message));
      for (std::uint32_t at = 1; at < filled; ++at) slot.store(at, body[at - 1]);
    }
    // The receiver waits for every word, and its packets are sized for its longest message.
    if (slot.pair_count > filled) [[unlikely]] {
      PERCH_DETAIL_ROLLED
      for (std::uint32_t at = filled; at < slot.pair_count; ++at) slot.store(at, {});
    }
  }

  template <class Message>
  PERCH_DEVICE void write_payload(const Message& message, std::byte* slot) const {
    if constexpr (MessageTraits<Message>::info.is_span) {
      // The copy reads the elements as another type, so a compiler could move it across the handler's stores.
      asm volatile("" ::: "memory");
      senders_.group().copy(reinterpret_cast<const std::byte*>(message.data()), slot,
                            static_cast<std::uint32_t>(message.size_bytes()));
      asm volatile("" ::: "memory");
    } else {
      new (slot) Message(message);
    }
  }

  // Loads 12 bytes of a span, with the widest accesses that T's alignment allows. They are zero past its end.
  template <class T>
  [[nodiscard]] PERCH_DEVICE static wire::Payload12 part_of(const T* elements, std::uint32_t bytes,
                                                            std::uint32_t index) {
    constexpr std::uint32_t step = alignof(T) < 4 ? alignof(T) : 4;
    const auto word = [&](std::uint32_t from) {
      std::uint32_t whole = 0;
      for (std::uint32_t at = 0; at < 4; at += step) {
        std::uint32_t part = 0;
        if (from + at < bytes)
          __builtin_memcpy(
              &part, __builtin_assume_aligned(reinterpret_cast<const std::byte*>(elements) + from + at, step),
              step);
        whole |= part << 8 * at;
      }
      return whole;
    };
    const std::uint32_t first = index * std::uint32_t{sizeof(wire::Payload12)};
    return {word(first), word(first + 4), word(first + 8)};
  }

  K2kView k2k_;
  Senders senders_;
  Observer observer_;
};

}  // namespace perch::detail
