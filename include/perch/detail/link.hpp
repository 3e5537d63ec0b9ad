// The memory through which blocks send one another letters, and the rules by which they use it.
// docs/architecture.md has the picture.
//
// A link joins one sending block to one receiving block. It has a ring of packets, each with a parcel for a
// message that is too long for it. A block's table lists its outlets and inlets, the two ends of its links.
//
// Invariants
//  1. Only the sender writes a ring's slots, and only the receiver its `freed` word. Threads of the sending
//     block take slots by an atomic add on the outlet's position, in their own shared memory.
//  2. A packet is written whole, and each word carries the parity of its lap, so a receiver that finds that
//     tag in every word has the letter. A release comes before the packet of a parcel, and an acquire after.
//  3. A handler runs only if every outlet has room for all that it may send. So a send never waits and never
//     overwrites, and a block with a full outlet stops taking the letters that may send.
//  4. Link 0 goes from a block to itself, and link 1 brings it answers. An `ask` takes a slot of link 1, and
//     whoever ends up answering writes that one packet. The two share one ring's worth of room, and the last
//     `max_sends` of it are kept for their own letters. So such a letter never waits for that room, if each
//     handler of one sends to itself or asks at most once.
//  5. Each end copies its position to a word in host memory, which only it writes: outlets first, then a
//     release, then inlets and `settled`. So a host that reads in the opposite order sees every letter that
//     was sent by a handler that it has seen finish. The copies are exact between terms.
//  6. The host writes a table between two increments of its version, and a block reads it at the start of a
//     term. A change has taken effect once every term that was launched before it has left.
//  7. A far link has an end outside this device, and its fences have system scope. On a device that has one,
//     every link 1 is in host memory, so whoever a question reaches can answer it.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "perch/detail/wire.hpp"
#include "perch/memory.hpp"

namespace perch::detail::wire {

inline constexpr std::uint32_t max_names = 256;
inline constexpr std::uint32_t max_inbox_capacity = 1U << 16U;
inline constexpr std::uint32_t max_peers = 4096;
// The most letters that a block takes in one turn: a bit for each fits a word.
inline constexpr std::uint32_t max_seats = 32;
inline constexpr std::uint32_t max_seats_at_thread_scope = 64;

inline constexpr std::uint32_t self_link = 0;
inline constexpr std::uint32_t answer_link = 1;
inline constexpr std::uint32_t own_links = 2;

// ---- A letter in a ring ----

// Twelve bytes of a letter. They travel as a duo: two tagged words, which one thread moves in one access.
struct Triple {
  std::uint32_t first, second, third;

  static constexpr Triple in(WordPair duo) {
    return {static_cast<std::uint32_t>(duo.low), static_cast<std::uint32_t>(duo.high),
            (upper_half(duo.low) & 0xffffU) | upper_half(duo.high) << 16U};
  }
  [[nodiscard]] constexpr WordPair duo(std::uint32_t tag) const {
    return {first | std::uint64_t{(third & 0xffffU) | tag << 16U} << 32U,
            second | std::uint64_t{third >> 16U | tag << 16U} << 32U};
  }
  static constexpr bool is_tagged(WordPair duo, std::uint32_t tag) {
    return ((upper_half(duo.low) ^ tag << 16U) | (upper_half(duo.high) ^ tag << 16U)) <= 0xffffU;
  }

 private:
  static constexpr std::uint32_t upper_half(std::uint64_t word) {
    return static_cast<std::uint32_t>(word >> 32U);
  }
};

// A packet is a duo for its head, and then the message. The lanes of one warp read it at once.
inline constexpr std::uint32_t max_duos = 32;
inline constexpr std::uint32_t max_letter_bytes = (max_duos - 1) * sizeof(Triple);

constexpr std::uint32_t duos_for(std::uint32_t message_bytes) {
  return 1 + (message_bytes + std::uint32_t{sizeof(Triple)} - 1) / std::uint32_t{sizeof(Triple)};
}

// A short packet lies within one cache line, and a long one starts a sector.
constexpr std::uint32_t stride_of(std::uint32_t duos) {
  return duos <= 8 ? std::bit_ceil(duos) : round_up(duos, 2U);
}

// A reply is at most `max_packet_bytes`, but is read in whole triples or sextets.
inline constexpr std::uint32_t max_reply_room = (duos_for(max_packet_bytes) - 1) * sizeof(Triple);

// Who waits for the answer to a message: a receipt of the host's to write, or a packet in an asker's link 1.
struct Errand {
  std::uint64_t bits;  // Zero if nobody does.

  // A far packet is in host memory, as a receipt is.
  enum class Place : std::uint8_t { Packet, FarPacket, Receipt };

  // `length` counts a receipt's words, or a packet's duos. `type` is the asker's number for the answer.
  static constexpr Errand make(std::uintptr_t address, std::uint32_t length, std::uint32_t tag,
                               std::uint32_t type, Place place) {
    return {address / sizeof(std::uint64_t) |
            std::uint64_t{length | tag << 6U | type << 7U | static_cast<std::uint32_t>(place) << 13U}
                << form_shift};
  }
  // Of a packet's head.
  static constexpr Errand in(Triple head) { return {head.second | std::uint64_t{head.third} << 32U}; }
  // The same answer, to be written in host memory at this address.
  [[nodiscard]] constexpr Errand moved_to(std::uintptr_t to) const {
    return make(to, length(), tag(), type(), is_receipt() ? Place::Receipt : Place::FarPacket);
  }

  [[nodiscard]] constexpr bool is_owed() const { return bits != 0; }
  [[nodiscard]] constexpr std::uintptr_t address() const {
    return (bits & ((std::uint64_t{1} << form_shift) - 1)) * sizeof(std::uint64_t);
  }
  [[nodiscard]] constexpr std::uint32_t length() const { return form() & 63U; }
  [[nodiscard]] constexpr std::uint32_t tag() const { return form() >> 6U & 1U; }
  [[nodiscard]] constexpr std::uint32_t type() const { return form() >> 7U & 63U; }
  [[nodiscard]] constexpr bool is_far() const { return form() >> 13U != 0; }
  [[nodiscard]] constexpr bool is_receipt() const { return form() >> 14U != 0; }
  [[nodiscard]] constexpr std::uint32_t words() const { return is_receipt() ? length() : 2 * length(); }

 private:
  static constexpr std::uint32_t form_shift = 49;

  [[nodiscard]] constexpr std::uint32_t form() const {
    return static_cast<std::uint32_t>(bits >> form_shift);
  }
};

// What a letter says of its message.
struct Label {
  // The type where no answer will come. The message is an Unanswered, for which the asker has its own number.
  static constexpr std::uint32_t lost = max_types;

  std::uint32_t bits;

  static constexpr Label make(std::uint32_t type, std::uint32_t bytes) { return {type | bytes << 8U}; }
  [[nodiscard]] constexpr std::uint32_t type() const { return bits & 0xffU; }
  [[nodiscard]] constexpr std::uint32_t bytes() const { return bits >> 8U; }
  [[nodiscard]] constexpr Triple head(Errand errand) const {
    return {bits, static_cast<std::uint32_t>(errand.bits), static_cast<std::uint32_t>(errand.bits >> 32U)};
  }
};

// One duo of the answer to a kernel. `reply` is that part of the reply, if the outcome has one.
constexpr WordPair answer_duo(Errand errand, Outcome outcome, std::uint32_t index, Triple reply) {
  if (index == 0)
    return Label::make(outcome.failed() ? Label::lost : errand.type(), 0).head({}).duo(errand.tag());
  const Progress why = outcome.why();
  return (outcome.failed() ? Triple{static_cast<std::uint8_t>(why.status), why.handler_code, 0} : reply)
      .duo(errand.tag());
}

// Where a link's ring is. A far one is in host memory, or is shared by two devices.
enum class Site : std::uint8_t { Device, Far, Chip };

struct alignas(8) RingShape {
  static constexpr std::uint32_t front_bytes = 128;  // The `freed` word has a cache line to itself.

  std::uint32_t max_bytes;  // Of a message.
  std::uint8_t duos;        // In a packet,
  std::uint8_t stride;      // and from one to the next.
  std::uint8_t log2_capacity;
  Site site;

  [[nodiscard]] constexpr std::uint32_t capacity() const { return 1U << log2_capacity; }
  // Then every run is in its parcel, however short.
  [[nodiscard]] constexpr bool has_parcels() const { return max_bytes > max_letter_bytes; }
  // Memory starts as zeros, so the first lap's is one.
  [[nodiscard]] constexpr std::uint32_t tag(std::uint32_t position) const {
    return ~position >> log2_capacity & 1U;
  }
  [[nodiscard]] constexpr std::uint32_t packet_at(std::uint32_t position) const {
    return front_bytes + (position & (capacity() - 1)) * packet_stride();
  }
  [[nodiscard]] constexpr std::size_t parcel_at(std::uint32_t position) const {
    return parcels() + (position & (capacity() - 1)) * parcel_stride();
  }
  [[nodiscard]] constexpr std::size_t bytes() const {
    return round_up(parcels() + capacity() * parcel_stride(), std::size_t{front_bytes});
  }

 private:
  [[nodiscard]] constexpr std::uint32_t packet_stride() const {
    return stride * std::uint32_t{sizeof(WordPair)};
  }
  [[nodiscard]] constexpr std::size_t parcel_stride() const {
    return has_parcels() ? round_up(max_bytes, max_alignment) : 0;
  }
  [[nodiscard]] constexpr std::size_t parcels() const { return front_bytes + capacity() * packet_stride(); }
};

// ---- A block's table. The host writes it in coherent memory, and the block works on a copy on chip ----

// An outlet or an inlet.
struct alignas(max_alignment) End {
  std::byte* ring;  // For Site::Chip, the host gives the place where it is kept between terms.
  RingShape shape;
  std::uint32_t position;  // Letters ever sent, or handled. The block takes it from `copy`.
  std::uint32_t limit;     // An outlet is known to have room up to this position.
  std::uint32_t* copy;
};

// What a Name's slot leads to: for a kernel a Leg for each of its blocks, and for a topic one for each
// subscriber. Names from other devices can have one slot. Each then takes the next place that is free.
struct Peer {
  std::uint32_t generation;  // Zero if there is no route.
  std::uint32_t dealt;       // Counts the letters for any block.
  std::uint16_t first_leg, legs;
  std::uint32_t is_topic;
};

struct Leg {
  static constexpr std::uint16_t nowhere = 0xffff;

  std::uint16_t outlet;
  std::uint16_t type;  // For a topic, the subscriber's number for its message.
};

struct TableHead {
  std::uint16_t peers, legs, outlets, inlets;
};

// What a block tells the host of its letters, and remembers of them from term to term. Its table follows
// this.
struct alignas(128) Bulletin {
  std::uint64_t settled;       // Messages from the host whose letters are all counted in the outlets' copies.
  std::uint64_t handled;       // Letters.
  std::uint64_t refused;       // Sends that got a status.
  std::uint64_t stalled_term;  // The term, if it has looked at everything and found nothing that it can run.
  std::uint64_t blocked_on;    // One more than the outlet whose lack of room holds work up, or zero.
  std::uint64_t blocked_looks;        // How often it has said so.
  std::uint64_t next_inlet;           // Whose turn it is: among the inlets,
  std::uint64_t host_waits;           // and between them and the host.
  alignas(64) std::uint64_t version;  // The host's own: odd while it writes the table.
};

// ---- On chip ----

// A letter in hand. Its packet's triples start at `label`, so the message follows this. Then comes its reply.
struct alignas(max_alignment) Letter {
  Outcome outcome;
  const std::byte* parcel;
  std::uint32_t unused;
  Label label;
  Errand errand;
};

constexpr SeatShape seat_shape(std::uint32_t duos, bool has_reply) {
  const auto reply =
      round_up(static_cast<std::uint32_t>(sizeof(Letter) + (duos - 1) * sizeof(Triple)), max_alignment);
  return {static_cast<std::uint32_t>(std::bit_width(duos - 1)), duos, stride_of(duos), reply,
          has_reply ? round_up(reply + max_reply_room, max_alignment) : reply};
}

// What the first warp tells the block, when it has been consulted.
struct Verdict {
  enum class Turn : std::uint8_t { Letters, Host };

  std::uint64_t taken;              // The seats whose letters are to be handled.
  std::uint32_t start, next_start;  // The first seat's inlet in this round, and in the next.
  std::uint32_t backlog;            // How many messages to take from the host, or zero to leave.
  Turn turn;
};

// What the block learns at a round's barrier.
struct alignas(max_alignment) Roll {
  std::int32_t room;  // For the sends of this turn. It is negative if the first warp must be consulted.
  std::uint32_t vigil_is_over;
  std::array<std::uint32_t, 2> seats;  // A bit for each that has a letter. Only halves have native atomics.
};

// What a block's first warp knows of its term.
struct alignas(max_alignment) Books {
  std::uint64_t now;        // At the start of this round.
  std::uint64_t last_turn;  // How long it took.
  std::uint64_t idle_since;
  std::uint64_t busy_until, idle_until;  // Either makes it due to be consulted.
  std::uint64_t lease_ends;
  std::uint64_t checked_in_at;
  std::uint64_t handled;
  std::uint64_t control, published;  // As last read from the Doorbell.
  std::uint64_t refused_before;
  std::uint64_t looks;
  std::uint32_t looked_at;    // Inlets, in vain, since the last turn.
  std::uint32_t other_start;  // Where the sweep is while the fair order is followed, and the other way round.
  std::uint32_t tightest_outlet;
  bool has_turned;  // Since the Courier was last consulted.
  bool is_sweeping;
  bool lacks_credit;  // The tightest outlet has no room for a handler's sends.
  bool host_waits;    // The host had the last turn for which there was room, so the inlets have the next.
  bool follows_host;  // The last message was the host's, so its next is looked for in every round.
  bool is_blocked;
  bool has_served;
  bool has_news;
  bool said_stalled;
  bool may_seem_stalled;  // The Bulletin says so, or may from an earlier term.
  bool refuses_answer;
};

// The front of a block's K2K memory, which follows the handler's state. A letter for each seat follows it.
struct alignas(max_alignment) Counter {
  // Every outlet has room for this many letters. The first warp sets it, and each send may lower it.
  std::int32_t credit;
  std::uint32_t refused;
  std::uint64_t recent;  // A name that was sent to lately, and its outlet.
  Roll roll;
  Verdict verdict;
  Books books;
  // Sends by each warp's handler, or the block's. Messages take the two rows in turn, and clear the other.
  std::array<std::array<std::uint32_t, 32>, 2> sends;
};

}  // namespace perch::detail::wire
