// Writes a traced kernel's records. For any other kernel every function here is empty. protocol/trace.hpp has
// the invariants.
#pragma once

#include "perch/detail/kernel/block.hpp"

namespace perch::detail {

// Only a block that has queues records anything.
template <class Handler>
class Tracer {
  using Origin = wire::MessageOrigin;
  using Record = wire::TraceRecord;
  static constexpr bool is_on = Traced<Handler>;
  static constexpr Scope scope = scope_of<Handler>();

 public:
  PERCH_DEVICE explicit Tracer(const Block<Handler>& block) : block_(block) {}

  // ---- The block's first thread calls these at each end of an epoch ----

  PERCH_DEVICE void enter([[maybe_unused]] std::uint64_t left_at) const {
    if constexpr (is_on) {
      const std::uint64_t now = block_.thread.ticks();
      shared().count = read_back(ring().count);
      if (left_at != 0) write({0, left_at, now, {}, 0, Record::Kind::Gap, 0, 0, params().gap_reason});
    }
  }
  PERCH_DEVICE void leave() const {
    if constexpr (is_on) publish(ring().count, shared().count);
  }

  // ---- One thread calls these when it prepares an RxSlot ----

  PERCH_DEVICE void expect_from_host([[maybe_unused]] std::uint32_t poller,
                                     [[maybe_unused]] std::uint64_t number) const {
    if constexpr (is_on) origin_in(poller) = from_host(number);
  }
  PERCH_DEVICE void expect_from_link([[maybe_unused]] std::uint32_t poller, [[maybe_unused]] std::uint32_t rx,
                                     [[maybe_unused]] std::uint32_t position) const {
    if constexpr (is_on) {
      const wire::Endpoint& link = block_.k2k.rx()[rx];
      origin_in(poller) =
          rx == wire::reply_link
              ? from_reply(reinterpret_cast<std::uintptr_t>(link.ring + link.shape.packet_at(position)))
              : from_link(link, position);
    }
  }

  // ---- Every thread of a group calls these around a handler ----

  // Returns the time, and waits for the group, so that no thread starts before the leader's time.
  [[nodiscard]] PERCH_DEVICE std::uint64_t begin() const {
    if constexpr (is_on) {
      const std::uint64_t began = now();
      sync_group();
      return began;
    }
    return 0;
  }

  // Waits for the group, and returns the record of its message, without an origin. Only the leader's counts.
  [[nodiscard]] PERCH_DEVICE Record finish([[maybe_unused]] std::uint64_t began,
                                           [[maybe_unused]] const wire::Header& header,
                                           [[maybe_unused]] const wire::Outcome& outcome) const {
    if constexpr (is_on) {
      sync_group();
      if (is_leader()) {
        const bool has_failed = outcome.failed() && !outcome.is_forwarded();
        return {0,
                began,
                now(),
                {},
                group(),
                Record::Kind::Handled,
                static_cast<std::uint8_t>(header.type()),
                static_cast<std::uint8_t>(has_failed),
                0};
      }
    }
    return {};
  }

  PERCH_DEVICE void handled_from_host([[maybe_unused]] Record record,
                                      [[maybe_unused]] std::uint64_t number) const {
    if constexpr (is_on) {
      record.origin = from_host(number);
      if (is_leader()) write(record);
    }
  }
  // The reply to another kernel's `ask` is a hop too.
  PERCH_DEVICE void handled_in_slot([[maybe_unused]] Record record, [[maybe_unused]] std::uint32_t poller,
                                    [[maybe_unused]] const wire::RxSlot& slot,
                                    [[maybe_unused]] std::uint32_t type) const {
    if constexpr (is_on) {
      if (!is_leader()) return;
      if (slot.token.is_owed() && !slot.token.is_completion() && !slot.outcome.is_forwarded())
        write_sent(record.ended, from_reply(slot.token.address()));
      record.origin = origin_in(poller);
      record.type = static_cast<std::uint8_t>(type);
      write(record);
    }
  }

  // A LinkWriter calls this for each packet that it has written.
  struct SendObserver {
    const Block<Handler>* block;
    std::uint64_t began;

    PERCH_DEVICE void operator()(const wire::Endpoint& tx, std::uint32_t position) const {
      Tracer(*block).write_sent(began, from_link(tx, position));
    }
  };
  // The send begins now.
  [[nodiscard]] PERCH_DEVICE auto send_observer() const {
    if constexpr (is_on)
      return SendObserver{&block_, now()};
    else
      return Nothing{};
  }

 private:
  static constexpr Origin from_host(std::uint64_t number) { return {number, 0, Origin::Kind::Host}; }
  static constexpr Origin from_reply(std::uintptr_t packet) { return {packet, 0, Origin::Kind::Reply}; }
  PERCH_DEVICE static Origin from_link(const wire::Endpoint& link, std::uint32_t position) {
    return {reinterpret_cast<std::uintptr_t>(link.mirror), position, Origin::Kind::Link};
  }

  [[nodiscard]] PERCH_DEVICE const wire::TraceParams& params() const { return block_.params.trace; }
  [[nodiscard]] PERCH_DEVICE wire::TraceRing& ring() const {
    return *as<wire::TraceRing>(params().rings +
                                block_.thread.block_rank() * wire::trace_ring_bytes(params().log2_capacity));
  }
  [[nodiscard]] PERCH_DEVICE wire::TraceShared& shared() const {
    return *as<wire::TraceShared>(backend::shared_memory() + params().shared);
  }
  [[nodiscard]] PERCH_DEVICE Origin& origin_in(std::uint32_t poller) const {
    return reinterpret_cast<Origin*>(&shared() + 1)[poller];
  }
  [[nodiscard]] PERCH_DEVICE std::uint32_t group() const {
    return handles_in_order(scope) ? 0
           : scope == Scope::Warp  ? block_.thread.warp_rank()
                                   : block_.thread.thread_rank();
  }
  [[nodiscard]] PERCH_DEVICE std::uint64_t now() const { return block_.thread.ticks(); }
  PERCH_DEVICE void sync_group() const {
    if constexpr (scope == Scope::Block) block_.thread.sync_block();
    if constexpr (scope == Scope::Warp) block_.thread.sync_warp();
  }
  [[nodiscard]] PERCH_DEVICE bool is_leader() const {
    return scope == Scope::Thread ||
           (scope == Scope::Warp ? block_.thread.lane() : block_.thread.thread_rank()) == 0;
  }

  PERCH_DEVICE void write_sent(std::uint64_t at, Origin origin) const {
    write({0, at, at, origin, group(), Record::Kind::Sent, 0, 0, 0});
  }

  PERCH_DEVICE void write(Record record) const {
    record.number = BlockRef<std::uint64_t>(shared().count).fetch_add(1);
    const std::uint32_t log2_capacity = params().log2_capacity;
    WordPair* const slot = reinterpret_cast<WordPair*>(&ring() + 1) +
                           (record.number & ((1U << log2_capacity) - 1)) * wire::trace_record_pairs;
    wire::Payload12 parts[wire::trace_record_pairs] = {};  // NOLINT(*-avoid-c-arrays)
    __builtin_memcpy(static_cast<void*>(parts), &record, sizeof record);
    for (std::uint32_t at = 0; at < wire::trace_record_pairs; ++at)
      backend::store_pair(slot + at, parts[at].pair(wire::trace_flag(record.number, log2_capacity)));
  }

  const Block<Handler>& block_;
};

}  // namespace perch::detail
