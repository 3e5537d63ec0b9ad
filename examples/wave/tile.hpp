// The wave solver's kernel. It is a cooperative grid with a block for each tile. The blocks trade their edges
// through a channel, and the kernels of different ranks trade theirs as K2K messages.
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "solver.hpp"
#include "tiling.hpp"

namespace wave {

// A range of tiles borders on one range to its left and one to its right, and on two above and two below.
inline constexpr std::uint32_t max_peers = 6;

// The neighbouring ranks. The host sends this once it has made the routes.
struct Peers {
  struct Peer {
    perch::Address<Edges> address;
    std::uint32_t rank;
    std::uint32_t length;  // The number of cells in a message to it.
  };

  std::array<Peer, max_peers> list;
  std::uint32_t count;
};
struct Advance {
  std::uint32_t steps;
};
// The kernel sends this to itself when it has all the halos for its next step.
struct Continue {};
struct Impulse {
  std::uint32_t x, y;
  float height;
};

// Every block handles every message, so the counters below are the same in all of them. A neighbour is at
// most one step ahead, so a slot's two values, and the halos of the two fields, are enough to hold what
// arrives.
struct Tile {
  using Accepts = perch::Messages<Peers, Advance, Continue, Impulse, Edges>;
  using Halo = perch::Channel<float, sides * max_side>;
  static constexpr unsigned max_threads = Halo::slots;
  PERCH_TRAITS(perch::Scope::Grid, perch::Channels<Halo>{}, perch::Ordering::MessageOnly,
               perch::MaxSends{max_peers + 1}, perch::NoSends<Peers, Impulse>{},
               perch::MaxBlockSize{max_threads}, perch::Hook::OnEnter, perch::Hook::OnLeave);
  using Context = perch::Context<Tile>;

  float* saved;                 // This holds both fields between leases.
  float* outboxes;              // The grid gathers its message to each peer here.
  std::uint32_t outbox_length;  // A message's first element is twice the sender's rank, plus the field.
  std::uint32_t own_rank;
  std::uint32_t longest_side;  // Each side has this many threads, and as many slots.
  TileLayout layout;
  Peers peers{};
  std::uint32_t parity = 0;  // The current step's parity is the index of the current field.
  std::uint32_t steps_left = 0;
  std::array<std::uint32_t, 2> received{};  // Each field counts the peers whose edges have arrived.

  PERCH_DEVICE void on_enter(perch::LaunchContext& ctx) const {
    for (std::uint32_t at = ctx.thread_rank(); at < 2 * layout.cells; at += ctx.block_size())
      ctx.shared<float>()[at] = saved[at];
  }
  PERCH_DEVICE void on_leave(perch::LaunchContext& ctx) const {
    for (std::uint32_t at = ctx.thread_rank(); at < 2 * layout.cells; at += ctx.block_size())
      saved[at] = ctx.shared<float>()[at];
  }

  PERCH_DEVICE void operator()(Context& ctx, const Peers& routed) {
    if (ctx.thread_rank() == 0) peers = routed;
  }

  // The host sends this to an idle kernel. Impulses may have changed the edges, so they are traded first.
  PERCH_DEVICE void operator()(Context& ctx, Advance advance) {
    if (advance.steps == 0) return;
    EdgeCell edge = edge_cell(ctx);
    float* const now = field(ctx, parity);
    edge.writer.put(now[edge.at]);
    edge.get_halo(now);
    begin_step(ctx, edge, now[edge.at], parity, advance.steps);
  }

  // Each edge cell is computed twice. Its own thread does so first, from registers, so that the cell is in
  // flight while the whole tile is computed. The next field overwrites the previous one.
  PERCH_DEVICE void operator()(Context& ctx, Continue /*ready*/) {
    // A handler must be much shorter than a lease.
    constexpr std::uint32_t most_steps = 512;
    constexpr std::uint32_t most_cell_updates = 1U << 20U;
    const std::uint32_t at_once = std::min(most_cell_updates / (longest_side * longest_side), +most_steps);
    const std::uint32_t steps = peers.count > 0 ? 1 : std::min(at_once, steps_left);
    const std::uint32_t steps_after = steps_left - steps;
    const std::uint32_t parity_after = (parity + steps) % 2;
    const std::uint32_t pitch = layout.pitch;
    const Column column = column_of(ctx);
    EdgeCell edge = edge_cell(ctx);
    float* now = field(ctx, parity);
    float* other = field(ctx, parity ^ 1U);
    float value = now[edge.at];
    float before = other[edge.at];
    ctx.sync_block();
    for (std::uint32_t step = 0; step < steps; ++step, std::swap(now, other)) {
      if (const float* const cell = now + edge.at; edge.is_traded)
        before =
            std::exchange(value, leapfrog(value, before, cell[-1] + cell[1], *(cell - pitch) + cell[pitch]));
      edge.writer.put(value);
      compute(column, pitch, now, other);
      edge.get_halo(other);
      ctx.sync_block();
    }
    if (ctx.thread_rank() == 0) received[std::exchange(parity, parity_after)] = 0;
    begin_step(ctx, edge, value, parity_after, steps_after);
  }

  PERCH_DEVICE void operator()(Context& ctx, Impulse impulse) const {
    const std::uint32_t x = impulse.x - layout.left;
    const std::uint32_t y = impulse.y - layout.top;
    if (ctx.thread_rank() == 0 && x < layout.width && y < layout.height)
      field(ctx, parity)[layout.at(x, y)] += impulse.height;
  }

  PERCH_DEVICE void operator()(Context& ctx, Edges edges) {
    const auto header = static_cast<std::uint32_t>(edges[0]);
    const std::uint32_t of_field = header % 2;
    const std::uint32_t index = ctx.thread_rank() % longest_side;
    if (const Side* const side = side_of(ctx);
        side != nullptr && side->beyond == Side::Beyond::OtherRank && side->neighbour == header / 2)
      field(ctx, of_field)[side->halo_first + index * side->stride] = edges[1 + side->received_at + index];
    if (ctx.thread_rank() != 0) return;
    ++received[of_field];
    if (of_field == parity) continue_if_ready(ctx);
  }

 private:
  // The cell that this thread trades with a neighbour, if it has one.
  struct EdgeCell {
    bool is_traded = false;
    std::uint32_t at = 0, halo = 0;
    perch::ChannelWriter<Halo> writer{};
    perch::ChannelReader<Halo> reader{};
    float* outgoing = nullptr;  // This is set in place of those two, if the neighbour is on another rank.

    PERCH_DEVICE void get_halo(float* field) {
      const float theirs = reader.get();
      if (reader) field[halo] = theirs;
    }
  };

  // The part of a column that this thread computes.
  struct Column {
    std::uint32_t first = 0, rows = 0;
  };

  [[nodiscard]] PERCH_DEVICE float* field(const Context& ctx, std::uint32_t number) const {
    const std::uint32_t first = number * layout.cells;
    return ctx.shared<float>().data() + first;
  }
  [[nodiscard]] PERCH_DEVICE float* outbox(std::uint32_t peer) const {
    return outboxes + std::size_t{peer} * outbox_length;
  }

  [[nodiscard]] PERCH_DEVICE const Side* side_of(const Context& ctx) const {
    const std::uint32_t side = ctx.thread_rank() / longest_side;
    return side < sides && ctx.thread_rank() % longest_side < layout.edges[side].length ? &layout.edges[side]
                                                                                        : nullptr;
  }

  [[nodiscard]] PERCH_DEVICE EdgeCell edge_cell(const Context& ctx) const {
    const Side* const side = side_of(ctx);
    if (side == nullptr || side->beyond == Side::Beyond::FixedEdge) return {};
    const std::uint32_t index = ctx.thread_rank() % longest_side;
    EdgeCell edge{true, side->first + index * side->stride, side->halo_first + index * side->stride};
    if (side->beyond == Side::Beyond::SameRank) {
      const std::uint32_t opposite = ctx.thread_rank() / longest_side ^ 1U;
      edge.writer = ctx.writer<Halo>(side->neighbour, opposite * longest_side + index);
      edge.reader = ctx.reader<Halo>(ctx.thread_rank());
    } else {
      std::uint32_t peer = 0;
      while (peers.list[peer].rank != side->neighbour) ++peer;
      edge.outgoing = outbox(peer) + 1 + side->sent_at + index;
    }
    return edge;
  }

  // If the block has enough threads, the warps that trade the edges compute no column.
  [[nodiscard]] PERCH_DEVICE Column column_of(const Context& ctx) const {
    const std::uint32_t traders =
        (sides * longest_side + ctx.warp_size() - 1) / ctx.warp_size() * ctx.warp_size();
    const std::uint32_t skipped = ctx.block_size() >= traders + sides * longest_side ? traders : 0;
    if (ctx.thread_rank() < skipped) return {};
    const std::uint32_t rank = ctx.thread_rank() - skipped;
    const std::uint32_t bands = (ctx.block_size() - skipped) / layout.width;
    const std::uint32_t rows = (layout.height + bands - 1) / bands;
    const std::uint32_t top = rank / layout.width * rows;
    if (top >= layout.height) return {};
    return {layout.at(rank % layout.width, top), std::min(rows, layout.height - top)};
  }

  PERCH_DEVICE static float leapfrog(float now, float before, float across, float along) {
    return std::fma(speed_squared, std::fma(-4.0F, now, across + along), std::fma(2.0F, now, -before));
  }

  // The thread walks down its column, so it reads each of those cells only once.
  PERCH_DEVICE static void compute(Column column, std::uint32_t pitch, const float* __restrict__ now,
                                   float* __restrict__ other) {
    if (column.rows == 0) return;
    std::uint32_t at = column.first;
    float above = now[at - pitch];
    float here = now[at];
    for (std::uint32_t left = column.rows; left > 0; --left, at += pitch) {
      const float below = now[at + pitch];
      other[at] = leapfrog(here, other[at], now[at - 1] + now[at + 1], above + below);
      above = here;
      here = below;
    }
  }

  // Sends the current field's edges to the other ranks, if a step is left. Only block 0 can send.
  PERCH_DEVICE void begin_step(Context& ctx, const EdgeCell& edge, float value, std::uint32_t of_field,
                               std::uint32_t steps) {
    if (steps > 0 && peers.count > 0) {
      if (edge.outgoing != nullptr) *edge.outgoing = value;
      if (ctx.rank() < peers.count) *outbox(ctx.rank()) = static_cast<float>(2 * own_rank + of_field);
      ctx.sync();
      for (std::uint32_t peer = ctx.warp_rank(); ctx.block_rank() == 0 && peer < peers.count;
           peer += ctx.warp_count())
        ctx.warp_send(peers.list[peer].address, Edges(outbox(peer), 1 + peers.list[peer].length));
    }
    if (ctx.thread_rank() != 0) return;
    steps_left = steps;
    continue_if_ready(ctx);
  }

  PERCH_DEVICE void continue_if_ready(Context& ctx) const {
    if (ctx.is_leader() && steps_left > 0 && received[parity] == peers.count)
      ctx.send(ctx.self<Continue>(), {});
  }
};

}  // namespace wave
