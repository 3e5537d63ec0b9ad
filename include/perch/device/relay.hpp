// Grid scope: block 0 alone talks to the host, and passes each message to the others. A grid that is one
// cluster, and whose messages are all short, does so through shared memory, and any other through the
// Commons.
//
// Invariants
//  1. A message lies between two grid barriers. Block 0 writes the header and the message before the first,
//     and reads the outcome after the second. Between them any thread reads the message, and records an
//     outcome by an atomic maximum.
//  2. The other blocks do nothing but wait at the first barrier, so block 0's decision to leave is theirs,
//     and their desks and stages are its to write.
//  3. The barriers release and acquire at device scope. Block 0's system-scope fences lie outside them, and
//     so order every block's accesses with the host's.
//  4. The outcome on block 0's desk is zero between messages.
#pragma once

#include <cstddef>
#include <cstdint>

#include "perch/device/dispatch.hpp"
#include "perch/device/grid_context.hpp"
#include "perch/device/queues.hpp"

namespace perch::detail {

template <class Handler>
class Relay {
 public:
  PERCH_DEVICE Relay(const LaunchContext& thread, const wire::Term& term, wire::Desk& desk,
                     const Dispatcher<Handler>& dispatcher)
      : grid_(thread, term.commons),
        term_(term),
        desk_(desk),
        is_on_chip_(all_are_short && thread.cluster_size() == thread.grid_size()),
        dispatcher_(dispatcher) {}

  // Block 0 has the whole grid handle a staged message. A block barrier must follow.
  PERCH_DEVICE void lead(const Stage& stage, std::uint32_t index) const {
    const std::byte* const staged = stage.messages + std::size_t{index} * term_.queue.message_stride;
    pass_on(stage.headers[index], staged);
    wire::Outcome& outcome = is_on_chip_ ? desk_.outcome : term_.commons->outcome;
    if (!is_on_chip_ && grid_.thread_rank() == 0) outcome = {};
    announce(stage.headers[index]);
    handle({&stage.headers[index], &outcome, is_on_chip_ ? staged : common_message(),
            stage.replies + std::size_t{index} * Queues<Handler>::staged_stride});
    if (grid_.thread_rank() != 0) return;
    // For a packet, the stage's outcome is the desk's, and is cleared once it has been answered.
    const wire::Outcome recorded = outcome;
    desk_.outcome = {};
    stage.outcomes[index] = recorded;
  }

  // Block 0 ends the others' `follow`.
  PERCH_DEVICE void dismiss() const { announce({dismissal}); }

  // Only the grid's leader, which is in block 0, writes a reply.
  PERCH_DEVICE void follow() const {
    Commons& commons = *term_.commons;
    const Stage stage = is_on_chip_ ? Stage{&desk_.header, &desk_of(0).outcome, own_message(), nullptr}
                                    : Stage{&commons.header, &commons.outcome, common_message(), nullptr};
    for (grid_.sync_grid(); stage.headers->bits != dismissal; grid_.sync_grid()) handle(stage);
  }

 private:
  static constexpr bool all_are_short = Protocol<Handler>::extents.all_fit_a_long_packet();
  static constexpr std::uint32_t short_stride = wire::stride_for(Protocol<Handler>::extents.message_bytes);
  static constexpr std::uint64_t dismissal = ~std::uint64_t{0};  // No header has all these bits.

  PERCH_DEVICE void pass_on(wire::Header header, const std::byte* staged) const {
    if (is_on_chip_) {
      using Piece = Unit<short_stride>;
      constexpr std::uint32_t pieces = short_stride / sizeof(Piece);
      for (unsigned at = grid_.thread_rank(); at < followers() * pieces; at += grid_.block_size())
        as<Piece>(backend::map_shared(own_message(), 1 + at / pieces))[at % pieces] =
            as<Piece>(staged)[at % pieces];
    } else {
      const std::uint32_t unit = least(term_.queue.message_stride, std::uint32_t{sizeof(Quad)});
      Team{grid_.thread_rank(), grid_.block_size()}.copy(staged, common_message(),
                                                         wire::round_up(header.bytes(), unit));
    }
  }

  PERCH_DEVICE void announce(wire::Header header) const {
    if (is_on_chip_) {
      for (unsigned at = grid_.thread_rank(); at < followers(); at += grid_.block_size())
        desk_of(1 + at).header = header;
    } else if (grid_.thread_rank() == 0) {
      term_.commons->header = header;
    }
    grid_.sync_grid();
  }

  PERCH_DEVICE void handle(const Stage& stage) const {
    dispatcher_.handle(stage, 0);
    grid_.sync_grid();
  }

  [[nodiscard]] PERCH_DEVICE unsigned followers() const { return grid_.cluster_size() - 1; }
  [[nodiscard]] PERCH_DEVICE wire::Desk& desk_of(unsigned block) const {
    return *as<wire::Desk>(backend::map_shared(reinterpret_cast<std::byte*>(&desk_), block));
  }
  [[nodiscard]] PERCH_DEVICE std::byte* own_message() const {
    return backend::shared_memory() + term_.shared.messages;
  }
  [[nodiscard]] PERCH_DEVICE std::byte* common_message() const {
    return reinterpret_cast<std::byte*>(term_.commons) + Commons::bytes_for(grid_.grid_size());
  }

  GridContext grid_;
  const wire::Term& term_;
  wire::Desk& desk_;
  bool is_on_chip_;
  Dispatcher<Handler> dispatcher_;
};

}  // namespace perch::detail
