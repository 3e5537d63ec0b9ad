// The device's end of a ServerCall, which one thread uses through a Responder. It is lock-free, and never
// waits for the host. protocol/call_slot.hpp has the invariants.
#pragma once

#include "perch/detail/protocol/call_slot.hpp"
#include "perch/device/atomic.hpp"
#include "perch/handler.hpp"
#include "perch/server_call.hpp"

namespace perch::detail {

template <class Item>
class CallWriter {
  using Value = Stored<Item>;
  using Outcome = wire::Outcome;
  using Versioned = wire::Versioned;

 public:
  PERCH_DEVICE explicit CallWriter(const wire::CallHandle& call) : call_(call) {}
  template <class Reply>
  PERCH_DEVICE explicit CallWriter(const Responder<Reply>& responder) : call_(responder.handle_) {}

  [[nodiscard]] constexpr const wire::CallHandle& handle() const { return call_; }

  [[nodiscard]] PERCH_DEVICE Status status() const {
    if (call_.slot == nullptr) return Status::InvalidState;
    const Status stop = read_stop();
    if (state().generation() != call_.generation) return Status::InvalidState;
    return stop == Status::Ok ? Status::Ok : end(Outcome::refusal(stop));
  }

  // Returns why the host has stopped the call, or Ok. Unlike `status`, it does not end the call.
  [[nodiscard]] PERCH_DEVICE Status read_stop() const {
    const Versioned stop{SystemRef<std::uint64_t>(call_.slot->stop).load()};
    return static_cast<Status>(stop.value_for(call_.generation));
  }

  [[nodiscard]] PERCH_DEVICE Status emit(const Value& item) const {
    if (call_.slot == nullptr) return Status::InvalidState;
    const AtomicRef<std::uint32_t> known_consumed(call_.counters->consumed);
    std::uint32_t consumed = known_consumed.load();
    Versioned seen = state();
    do {
      if (seen.generation() != call_.generation) return Status::InvalidState;
      if (!is_full(seen.value(), consumed)) continue;
      const Status stop = read_stop();
      consumed = SystemRef<std::uint32_t>(call_.slot->consumed).load(std::memory_order::acquire);
      if (stop != Status::Ok) return end(Outcome::refusal(stop));
      if (is_full(seen.value(), consumed)) return Status::OutputFull;
      known_consumed.store(consumed, std::memory_order::release);
    } while (!try_replace(seen, Versioned::make(call_.generation, seen.value() + 1)));
    // This also acquires the credit, so the item follows the host's read of the last one in its place.
    fence<MemoryScope::System>(std::memory_order::acq_rel);
    write(item, seen.value());
    return Status::Ok;
  }

  [[nodiscard]] PERCH_DEVICE Status complete(const Value& reply) const {
    std::uint32_t position = 0;
    if (!try_claim_end(1, position)) return Status::InvalidState;
    write(reply, position);
    return close({}, position + 1);
  }
  [[nodiscard]] PERCH_DEVICE Status complete() const { return end({}); }
  [[nodiscard]] PERCH_DEVICE Status fail(std::uint32_t code) const {
    return end(Outcome::make(Outcome::Kind::Failed, code));
  }

  // Ends the call without adding an item.
  PERCH_DEVICE Status end(Outcome outcome) const {  // NOLINT(modernize-use-nodiscard)
    std::uint32_t position = 0;
    return try_claim_end(0, position) ? close(outcome, position) : Status::InvalidState;
  }

  // The fence puts this before the store of a kernel that gets the call and passes it on.
  PERCH_DEVICE void set_holder(std::uint32_t kernel) const {
    if (call_.slot == nullptr || state().generation() != call_.generation) return;
    SystemRef<std::uint64_t>(call_.slot->holder).store(Versioned::make(call_.generation, kernel).bits);
    fence<MemoryScope::System>(std::memory_order::release);
  }

 private:
  [[nodiscard]] PERCH_DEVICE Versioned state() const { return {AtomicRef(call_.counters->state).load()}; }
  [[nodiscard]] PERCH_DEVICE bool try_replace(Versioned& seen, Versioned next) const {
    return AtomicRef(call_.counters->state).compare_exchange(seen.bits, next.bits);
  }
  // The difference is signed, because another thread may have taken the position, and the host read past it.
  [[nodiscard]] PERCH_DEVICE bool is_full(std::uint32_t position, std::uint32_t consumed) const {
    return static_cast<std::int32_t>(position - consumed) >=
           static_cast<std::int32_t>(1U << call_.log2_capacity);
  }

  // Claims the end of the call, and with it `items` positions from `first` on.
  [[nodiscard]] PERCH_DEVICE bool try_claim_end(std::uint32_t items, std::uint32_t& first) const {
    if (call_.slot == nullptr) return false;
    for (Versioned seen = state(); seen.generation() == call_.generation;) {
      first = seen.value();
      if (try_replace(seen, Versioned::make(call_.generation + 1, first + items))) return true;
    }
    return false;
  }

  [[nodiscard]] PERCH_DEVICE Status close(Outcome outcome, std::uint32_t end_position) const {
    const std::uint64_t flag = wire::end_flag(call_.generation);
    SystemRef<std::uint64_t>(call_.slot->closing).store(wire::flagged(end_position, flag));
    fence<MemoryScope::System>(std::memory_order::seq_cst);
    const Status stop = read_stop();
    if (stop != Status::Ok) outcome = Outcome::refusal(stop);
    SystemRef<std::uint64_t>(call_.slot->outcome).store(wire::flagged(outcome.bits, flag));
    return stop;
  }

  PERCH_DEVICE void write(const Value& item, std::uint32_t position) const {
    constexpr std::uint32_t words = wire::item_words(sizeof(Value));
    wire::Payload6 parts[words] = {};  // NOLINT(*-avoid-c-arrays)
    __builtin_memcpy(static_cast<void*>(parts), static_cast<const void*>(&item), sizeof(Value));
    std::uint64_t* const to = wire::item_at(call_.slot, position, call_.log2_capacity, words);
    const std::uint64_t flag = wire::item_flag(position, call_.log2_capacity);
    for (std::uint32_t at = 0; at < words; ++at)
      SystemRef<std::uint64_t>(to[at]).store(wire::flagged(parts[at].word(), flag));
  }

  wire::CallHandle call_;
};

// Every thread of a handler's group calls this.
template <Scope Who>
[[nodiscard]] PERCH_DEVICE bool group_any(const auto& context, bool vote) {
  if constexpr (Who == Scope::Grid)
    return context.grid_reduce(vote ? 1U : 0U, [](unsigned a, unsigned b) { return a | b; }) != 0;
  else if constexpr (Who == Scope::Block)
    return context.block_any(vote);
  else if constexpr (Who == Scope::Warp)
    return context.warp_any(vote);
  else
    return vote;
}

// Every thread of a group calls this, and its leader finds out whether the caller of a ServerCall still
// waits. The host withdraws the doorbell's packet before it stops a call, so the read that found a packet has
// answered that already. Only the timer does not, which is why a call with a deadline is always checked.
template <Scope Who>
[[nodiscard]] PERCH_DEVICE bool may_start(const auto& context, const CallWriter<void>& call, bool is_packet) {
  return group_any<Who>(context, context.is_leader() && ((is_packet && !call.handle().has_deadline) ||
                                                         call.status() == Status::Ok));
}

}  // namespace perch::detail
