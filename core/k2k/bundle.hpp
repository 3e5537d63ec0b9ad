// The links that one call made from one kernel to another, or to the host, and their memory.
// perch/detail/link.hpp has the invariants.
#pragma once

#include <algorithm>
#include <atomic>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/k2k/border.hpp"
#include "perch/detail/allocation.hpp"
#include "perch/detail/function_ref.hpp"
#include "perch/detail/link.hpp"
#include "perch/detail/protocol.hpp"

namespace perch::detail {

class Listener;
class Station;

// The terms that may still be using an older table, by their kernels' generations.
using Grace = std::vector<std::pair<std::uint32_t, std::uint64_t>>;

struct Pair {
  std::uint32_t from, to;

  friend bool operator==(const Pair&, const Pair&) = default;
  friend auto operator<=>(const Pair&, const Pair&) = default;
};

struct Link {
  Pair blocks{};
  std::byte* ring = nullptr;
  std::uint32_t* sent = nullptr;  // The copies of the two ends' positions.
  std::uint32_t* handled = nullptr;
  bool is_routed = false;  // Under the Exchange's mutex: the sender's table has it, if its bundle is open.

  // The copies lag, each by itself, so the receiver's can be ahead.
  [[nodiscard]] std::uint32_t letters() const {
    const std::uint32_t done = std::atomic_ref(*handled).load();
    return static_cast<std::uint32_t>(
        std::max(static_cast<std::int32_t>(std::atomic_ref(*sent).load() - done), 0));
  }
  [[nodiscard]] bool has_letters() const { return letters() > 0; }
  // Of a ring in host memory.
  [[nodiscard]] std::atomic_ref<std::uint32_t> freed() const {
    return std::atomic_ref(*reinterpret_cast<std::uint32_t*>(ring));
  }
};

struct Bundle {
  enum class Kind : std::uint8_t { Cluster, Answers, Route, Host };

  // `pairs` are sorted. The rings are allocated here for a Route and for the Host, and are otherwise left
  // unset. `other_end` is the sender's device, or null if the host reads or writes the rings.
  Bundle(Runtime& runtime, Kind of_kind, wire::RingShape of_shape, std::span<const Pair> pairs,
         const Runtime* other_end = nullptr);

  [[nodiscard]] bool has_letters() const;
  [[nodiscard]] std::uint64_t letters() const;
  // Points the links at `rings`.
  void lay_out_rings();

  Kind kind;
  wire::RingShape shape;
  std::vector<Link> links;
  Allocation rings;
  std::shared_ptr<std::uint32_t> copies;
  std::unique_ptr<Border> border;  // Of a Route whose other end is in another process.

  // Under the Exchange's mutex.
  Station* from = nullptr;       // Null across a border, or once it is gone.
  Station* to = nullptr;         // The same, and for the host.
  Listener* listener = nullptr;  // For the host.
  std::string sender;
  bool is_open = true;  // The sender's table has it.
  Grace closing;        // After a route is removed, the sender's terms that may not know it.
};

// A letter as the host finds it in a ring.
struct Envelope {
  wire::Label label;
  wire::Errand errand;
  std::span<const std::byte> body;    // All that the packet holds.
  std::span<const std::byte> parcel;  // All of its parcel's place, if the ring has those.

  [[nodiscard]] std::span<const std::byte> message(Shape shape) const {
    const bool is_in_parcel = !parcel.empty() && !shape.fits(wire::max_letter_bytes);
    return (is_in_parcel ? parcel : body).first(shape.is_run ? label.bytes() : shape.bytes);
  }
};

// Writes the words of an answer that is owed in host memory.
void write_answer(wire::Errand errand, std::span<const std::uint64_t> words);
// Those that say that its receiver has ended.
[[nodiscard]] std::vector<std::uint64_t> no_answer(wire::Errand errand);

// Copies the packet at this position, and returns whether it has arrived whole.
inline bool read_packet(std::byte* ring, wire::RingShape shape, std::uint32_t position,
                        std::span<WordPair, wire::max_duos> copy) {
  auto* const packet = reinterpret_cast<WordPair*>(ring + shape.packet_at(position));
  for (std::size_t at = 0; at < shape.duos; ++at) {
    copy[at] = {std::atomic_ref(packet[at].low).load(std::memory_order::acquire),
                std::atomic_ref(packet[at].high).load(std::memory_order::acquire)};
    if (!wire::Triple::is_tagged(copy[at], shape.tag(position))) return false;
  }
  return true;
}

// Calls `read` if the letter at this position has arrived whole, and returns whether it has.
bool read_letter(std::byte* ring, wire::RingShape shape, std::uint32_t position,
                 FunctionRef<void(const Envelope&)> read);

}  // namespace perch::detail
