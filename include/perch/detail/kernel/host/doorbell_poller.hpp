// The loop in which the first warp of a block polls the host's doorbell, until there is a message or the
// epoch must end. protocol/host_queue.hpp has the invariants.
#pragma once

#include "perch/detail/kernel/host/doorbell_packet.hpp"
#include "perch/detail/kernel/lease.hpp"

namespace perch::detail {

template <class Handler>
class DoorbellPoller {
  using Doorbell = wire::Doorbell;
  using Packet = DoorbellPacket<Handler>;

 public:
  PERCH_DEVICE DoorbellPoller(const Block<Handler>& block, const Lease& lease)
      : block_(block), thread_(block.thread), lease_(lease), batch_began_(lease.began_at()) {}

  // Every lane of the first warp calls this with the place of the next message. It returns true once it has
  // copied that message's packet to shared memory, and false once it has set `BlockShared::backlog`.
  [[nodiscard]] PERCH_DEVICE bool await_batch(RingCursor cursor) {
    const std::uint64_t next = cursor.next;
    const unsigned lane = thread_.lane();
    const std::uint64_t idle_since = thread_.ticks();
    if (lane == 0) lease_.count_overrun(idle_since - batch_began_, block_.checkpoint());

    // The warp reads the doorbell in one access, a word for each lane. Each lane knows what its word holds if
    // a packet has arrived, and what it holds if nothing has changed. So only one vote separates the read
    // from the handler, or from the next read. A warp with too few lanes for a packet gets a deadline in the
    // past, so it always takes the slow path, and reads every message from the ring.
    const std::uint64_t wake_by = lease_.idle_deadline(idle_since);
    const std::uint64_t until = has_lanes() ? wake_by : 0;
    Expectation expect = expectation(next);
    std::uint64_t now = batch_began_ = idle_since;
    for (unsigned polls = 1;; ++polls) {
      const std::uint64_t word = read(Packet::word_of(lane));
      const Extension extension = read_extension(next + 1);
      const bool is_whole = has_extension(word, extension, next + 1);
      const bool is_packet = expect.packet.matches(word) && is_whole && now < until;
      if (thread_.warp_all(is_packet && (word & expect.needs_acquire) == 0))
        return stage_packet(word, extension, cursor.slot, is_ordered);
      if (!thread_.warp_all(expect.unchanged.matches(word) && now < until)) {
        if (!is_ordered && thread_.warp_all(is_packet))
          return stage_packet(word, extension, cursor.slot, true);
        const std::uint64_t control = thread_.shuffle(word, Doorbell::control_word);
        if (decide(control, tail(word) - next, now, idle_since)) return false;
        if (lane == Doorbell::control_word) expect.packet.bits = expect.unchanged.bits = benign_control_;
      }
      // Reading the clock delays the next poll, so most polls skip it.
      if (backend::wait_on(block_.queue.doorbell().wake_word, wake_by) || polls % 8 == 0)
        now = batch_began_ = thread_.ticks();
    }
  }

 private:
  static constexpr bool has_long_messages = sizes_for<Handler>.has_long_messages;
  static constexpr bool is_ordered = ordering_of<Handler>() == Ordering::ReleaseAcquire;
  static constexpr std::uint32_t row_words = wire::extension_row_words;
  static constexpr std::uint32_t rows =
      wire::round_up(sizes_for<Handler>.extension_words, row_words) / row_words;
  using Extension = std::array<std::uint64_t, rows>;

  struct Expectation {
    WordPattern packet{};
    WordPattern unchanged{};
    // Even a message-only kernel must acquire if it reads the ring, or writes a slot that the host has read.
    std::uint64_t needs_acquire = 0;
  };

  [[nodiscard]] PERCH_DEVICE Expectation expectation(std::uint64_t next) const {
    constexpr std::uint64_t uses_slots =
        wire::Header::replies_to_slot | (has_long_messages ? wire::Header::in_ring : 0);
    const unsigned lane = thread_.lane();
    const WordPattern packet = Packet::pattern(lane, next, benign_control_);
    if (lane == Doorbell::control_word) return {packet, packet};
    if (lane == Doorbell::tail_word)
      return {packet, {~wire::tail_value(0, true), wire::tail_value(next, false)}};
    return {packet, {}, !is_ordered && lane == Doorbell::packet_word ? uses_slots : 0};
  }

  [[nodiscard]] PERCH_DEVICE bool has_lanes() const {
    constexpr std::uint32_t needed = greatest(Packet::words, HostQueue<Handler>::completion_words);
    return thread_.lane_count() >= needed;
  }

  // Returns how many messages the host has published, given the word that this lane has just read.
  [[nodiscard]] PERCH_DEVICE std::uint64_t tail(std::uint64_t word) const {
    return wire::published_by(has_lanes() ? thread_.shuffle(word, Doorbell::tail_word)
                                          : uniform(thread_, read(Doorbell::tail_word)));
  }

  [[nodiscard]] PERCH_DEVICE std::uint64_t read(unsigned word) const {
    return SystemRef<std::uint64_t>(block_.queue.doorbell().words[word]).load();
  }

  [[nodiscard]] PERCH_DEVICE std::uint32_t extension_words() const {
    return block_.params.queue.extension_words;
  }
  [[nodiscard]] PERCH_DEVICE bool reads_row(unsigned row) const {
    return thread_.lane() < row_words && row * row_words + thread_.lane() < extension_words();
  }

  // A word past the end of the extension counts as having arrived.
  [[nodiscard]] PERCH_DEVICE Extension read_extension(std::uint64_t flag) const {
    Extension extension{};
    if constexpr (rows > 0) {
      for (unsigned row = 0; row < rows; ++row) {
        std::uint64_t* const word = block_.queue.extension() + row * row_words + thread_.lane();
        extension[row] = reads_row(row) ? SystemRef<std::uint64_t>(*word).load() : wire::flagged(0, flag);
      }
    }
    return extension;
  }

  // Returns false in the header's lane if the packet has an extension, and not all of that has arrived.
  [[nodiscard]] PERCH_DEVICE bool has_extension(std::uint64_t word, const Extension& extension,
                                                std::uint64_t flag) const {
    if constexpr (rows > 0) {
      std::uint64_t differences = 0;
      for (const std::uint64_t each : extension) differences |= each ^ wire::flagged(0, flag);
      return thread_.warp_all(wire::flag_of(differences) == 0) || thread_.lane() != Doorbell::packet_word ||
             (word & wire::Header::extended) == 0;
    }
    return true;
  }

  PERCH_DEVICE bool stage_packet(std::uint64_t word, const Extension& extension, std::uint32_t slot,
                                 bool acquire) {
    const unsigned lane = thread_.lane();
    if (acquire) fence<MemoryScope::System>(std::memory_order::acquire);
    std::byte* const message = block_.packet_message();
    if (has_long_messages &&
        thread_.warp_any(lane == Doorbell::packet_word && wire::Header{word}.is_in_ring())) {
      const wire::Header header{thread_.shuffle(word, Doorbell::packet_word)};
      thread_.sync_warp();
      if (block_.queue.stages_messages()) Packet::fetch_body(block_, header, slot, message);
    } else {
      Packet::store_body(lane, word, message);
      if constexpr (rows > 0) {
        auto* const rest = as<wire::Payload6>(message) + (wire::max_packet_words - 1);
        for (unsigned row = 0; row < rows; ++row) {
          if (reads_row(row)) rest[row * row_words + lane] = wire::Payload6::of(extension[row]);
        }
      }
    }
    if (lane == Doorbell::packet_word) block_.shared().header = {word};
    has_progressed_ = true;
    return true;
  }

  // The slow path. It returns true if the block should take the backlog or exit, and false to keep polling.
  PERCH_DEVICE bool decide(std::uint64_t control, std::uint64_t backlog, std::uint64_t now,
                           std::uint64_t idle_since) {
    if (!lease_.is_revoked(control)) benign_control_ = control;
    // The lanes may have read different times, so they vote.
    const bool exits =
        thread_.warp_any(lease_.must_exit({control, now, idle_since, has_progressed_, backlog == 0}));
    if (!exits && backlog == 0) return false;
    if (!exits) fence<MemoryScope::System>(std::memory_order::acquire);
    if (thread_.lane() == 0) {
      block_.shared().backlog = exits ? 0 : static_cast<std::uint32_t>(backlog);
      block_.shared().batch_ends = now + block_.params.batch_ticks;
    }
    has_progressed_ = true;
    return true;
  }

  const Block<Handler>& block_;
  const LaunchContext& thread_;
  Lease lease_;
  std::uint64_t batch_began_;
  // The last control word seen that does not concern this epoch. The fast path expects exactly this value.
  std::uint64_t benign_control_ = wire::leave(block_.params.epoch - 1);
  bool has_progressed_ = false;
};

}  // namespace perch::detail
