// The kernel, and the host's few words to it.
#include "pond.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <string>

namespace wave {
namespace {

constexpr std::uint32_t max_side = 160;  // Of a tile.
constexpr std::uint32_t sides = 4;       // Left, right, top, bottom: side ^ 1 is the opposite one.

// Where tile `index` of `tiles` starts.
constexpr std::uint32_t cut(std::uint32_t size, std::uint32_t tiles, std::uint32_t index) {
  return size * index / tiles;
}

// A tile's place, and its neighbours.
struct Place {
  static constexpr std::uint32_t nobody = ~0U;

  constexpr Place(std::uint32_t size, std::uint32_t tiles, std::uint32_t block) {
    const std::uint32_t column = block % tiles;
    const std::uint32_t row = block / tiles;
    left = cut(size, tiles, column);
    top = cut(size, tiles, row);
    width = cut(size, tiles, column + 1) - left;
    height = cut(size, tiles, row + 1) - top;
    neighbours = {column > 0 ? block - 1 : nobody, column + 1 < tiles ? block + 1 : nobody,
                  row > 0 ? block - tiles : nobody, row + 1 < tiles ? block + tiles : nobody};
    for (std::uint32_t side = 0; side < sides; ++side)
      open_sides |= neighbours[side] != nobody ? 1U << side : 0;
    // An odd pitch puts the cells of a column in different banks.
    pitch = (width + 2) | 1U;
    cells = pitch * (height + 2);
  }

  // A field has a border for the neighbours' cells. Along a fixed edge that stays zero.
  [[nodiscard]] constexpr std::uint32_t at(std::uint32_t x, std::uint32_t y) const {
    return (y + 1) * pitch + x + 1;
  }

  std::uint32_t left, top, width, height;
  std::uint32_t pitch, cells;  // Of a field.
  std::array<std::uint32_t, sides> neighbours{};
  std::uint32_t open_sides = 0;  // A bit for each that has a neighbour.
};

// A tile's outermost cells on one side, as places in a field.
struct alignas(16) Rim {
  constexpr Rim(const Place& place, std::uint32_t side)
      : first(place.at(side == 1 ? place.width - 1 : 0, side == 3 ? place.height - 1 : 0)),
        stride(side < 2 ? place.pitch : 1),
        length(side < 2 ? place.height : place.width),
        beyond(std::array<std::uint32_t, sides>{first - 1, first + 1, first - place.pitch,
                                                first + place.pitch}[side]) {}

  std::uint32_t first, stride, length;
  std::uint32_t beyond;  // The first's neighbour in the border.
};

struct Advance {
  std::uint32_t steps;
};
struct Drop {
  std::uint32_t x, y;
  float height;
};
using Neighbours = std::array<perch::Address<Edge>, sides>;

// A tile takes a step once it has its neighbours' edges. It works out its own edges first, and they travel
// while it does the rest. So a neighbour is at most one step ahead, and the two fields' borders are enough.
struct Tile {
  using Accepts = perch::Messages<Edge, Advance, Drop>;
  using NoSends = perch::Messages<Drop>;
  static constexpr unsigned max_sends = sides + 1;
  static constexpr unsigned max_block_size = 384;
  // An edge holds all that its receiver needs.
  static constexpr auto ordering = perch::Ordering::MessageOnly;
  using Context = perch::Context<Tile>;
  using Sides = perch::AtomicRef<std::uint32_t, perch::MemoryScope::Block>;

  float* saved;              // Both fields, between leases.
  const Neighbours* routes;  // They are made after the kernel is.
  Place place;
  Neighbours neighbours{};
  std::array<Rim, sides> rims{{{place, 0}, {place, 1}, {place, 2}, {place, 3}}};
  std::uint32_t parity = 0;  // Of the present step, which is the present field's number.
  std::uint32_t steps_left = 0;
  std::array<std::uint32_t, 2> heard{};  // The sides whose edges each field has.
  std::array<std::array<float, 1 + max_side>, sides> outgoing{};

  PERCH_DEVICE void on_enter(perch::LaunchContext& ctx) {
    if (ctx.thread_rank() == 0) neighbours = *routes;
    for (std::uint32_t at = ctx.thread_rank(); at < 2 * place.cells; at += ctx.block_size())
      ctx.shared<float>()[at] = saved[at];
  }
  PERCH_DEVICE void on_leave(perch::LaunchContext& ctx) const {
    for (std::uint32_t at = ctx.thread_rank(); at < 2 * place.cells; at += ctx.block_size())
      saved[at] = ctx.shared<float>()[at];
  }

  // First comes the side that it is for, plus `sides` at an odd step, and then the cells.
  PERCH_DEVICE void operator()(Context& ctx, Edge edge) {
    const auto head = static_cast<std::uint32_t>(edge[0]);
    const Rim rim = rims[head % sides];
    // Every thread gets the same, whether or not the leader has stored it yet.
    const std::uint32_t now_heard = Sides(heard[head / sides]).load() | 1U << head % sides;
    const bool ends_step = now_heard == place.open_sides && head / sides == parity && steps_left > 0;
    if (ctx.rank() < rim.length)
      field(ctx, head / sides)[rim.beyond + ctx.rank() * rim.stride] = edge[1 + ctx.rank()];
    if (ctx.is_leader()) Sides(heard[head / sides]).store(now_heard);
    if (ends_step) take_step(ctx);
  }
  // The host sends this to a tile that is at rest. A tile sends itself one of no steps, if it already has all
  // the edges that would have set it going.
  PERCH_DEVICE void operator()(Context& ctx, Advance advance) {
    if (advance.steps > 0) {
      send_edges(ctx, parity, [now = field(ctx, parity)](std::uint32_t at) { return now[at]; });
      if (ctx.is_leader()) go_on(ctx, parity, advance.steps);
    } else if (heard[parity] == place.open_sides && steps_left > 0) {
      take_step(ctx);
    }
  }
  PERCH_DEVICE void operator()(Context& ctx, Drop drop) const {
    const std::uint32_t x = drop.x - place.left;
    const std::uint32_t y = drop.y - place.top;
    if (ctx.is_leader() && x < place.width && y < place.height)
      field(ctx, parity)[place.at(x, y)] += drop.height;
  }

 private:
  [[nodiscard]] PERCH_DEVICE float* field(const Context& ctx, std::uint32_t number) const {
    const std::uint32_t first = number * place.cells;
    return ctx.shared<float>().data() + first;
  }

  PERCH_DEVICE static float leapfrog(float now, float before, float across, float along) {
    return std::fma(speed_squared, std::fma(-4.0F, now, across + along), std::fma(2.0F, now, -before));
  }

  // The next field takes the place of the one before.
  PERCH_DEVICE void take_step(Context& ctx) {
    const std::uint32_t present = parity;
    const std::uint32_t steps_after = steps_left - 1;
    const std::uint32_t pitch = place.pitch;
    const float* const now = field(ctx, present);
    float* const other = field(ctx, present ^ 1U);
    ctx.sync();
    if (steps_after > 0) {
      send_edges(ctx, present ^ 1U, [=](std::uint32_t at) {
        return leapfrog(now[at], other[at], now[at - 1] + now[at + 1], now[at - pitch] + now[at + pitch]);
      });
    }
    // If there are enough, the warps that send do none of this.
    const std::uint32_t senders =
        ctx.size() >= sides * ctx.warp_size() + place.width ? sides * ctx.warp_size() : 0;
    if (ctx.rank() >= senders) compute(ctx.rank() - senders, ctx.size() - senders, now, other);
    if (!ctx.is_leader()) return;
    heard[present] = 0;
    go_on(ctx, present ^ 1U, steps_after);
  }

  // Each thread goes down part of a column, so it reads each of those cells once.
  PERCH_DEVICE void compute(std::uint32_t rank, std::uint32_t threads, const float* __restrict__ now,
                            float* __restrict__ other) const {
    const std::uint32_t bands = threads / place.width;
    const std::uint32_t band = rank / place.width;
    if (band >= bands) return;
    const std::uint32_t rows = (place.height + bands - 1) / bands;
    const std::uint32_t first = band * rows;
    if (first >= place.height) return;
    const std::uint32_t pitch = place.pitch;
    std::uint32_t at = place.at(rank % place.width, first);
    float above = now[at - pitch];
    float here = now[at];
    for (std::uint32_t left = std::min(rows, place.height - first); left > 0; --left, at += pitch) {
      const float below = now[at + pitch];
      other[at] = leapfrog(here, other[at], now[at - 1] + now[at + 1], above + below);
      above = here;
      here = below;
    }
  }

  // It includes a barrier, after the last use of `cell`.
  PERCH_DEVICE void send_edges(Context& ctx, std::uint32_t of_field, const auto& cell) {
    const std::uint32_t own_side = ctx.rank() % sides;
    const Rim rim = rims[own_side];
    for (std::uint32_t at = ctx.rank() / sides; at < rim.length; at += ctx.size() / sides)
      outgoing[own_side][1 + at] = cell(rim.first + at * rim.stride);
    if (ctx.rank() < sides) outgoing[own_side][0] = static_cast<float>(of_field * sides + (own_side ^ 1U));
    ctx.sync();
    for (std::uint32_t side = ctx.warp_rank(); side < sides; side += ctx.warp_count()) {
      if (place.neighbours[side] != Place::nobody)
        ctx.warp_send(neighbours[side], Edge(outgoing[side].data(), 1 + rims[side].length));
    }
  }

  PERCH_DEVICE void go_on(Context& ctx, std::uint32_t next_parity, std::uint32_t steps) {
    parity = next_parity;
    steps_left = steps;
    if (steps > 0 && heard[parity] == place.open_sides) ctx.send(ctx.self<Advance>(), {0});
  }
};

// Each member of the crew has a run of the tiles, in the order of their rows.
struct Tiling {
  Tiling(const Crew& crew, std::uint32_t of_size, std::uint32_t wanted)
      : size(of_size), members(crew.size()) {
    const auto most = static_cast<std::uint32_t>(std::sqrt(crew.multiprocessors()));
    const std::uint32_t tiles = wanted == 0 ? std::min(most, size) : wanted;
    if (tiles == 0 || tiles > size || size > tiles * max_side) {
      throw std::invalid_argument("the size is " + std::to_string(size) + ", but with " +
                                  std::to_string(tiles) + " tiles along a side it must be from that to " +
                                  std::to_string(tiles * max_side));
    }
    if (tiles * tiles < members)
      throw std::invalid_argument("there are more ranks than the " + std::to_string(tiles * tiles) +
                                  " tile(s)");
    for (std::uint32_t tile = 0; tile < tiles * tiles; ++tile) places.emplace_back(size, tiles, tile);
  }

  [[nodiscard]] std::uint32_t first_of(std::uint32_t member) const {
    return cut(static_cast<std::uint32_t>(places.size()), members, member);
  }
  [[nodiscard]] std::span<const Place> share_of(std::uint32_t member) const {
    return std::span(places).subspan(first_of(member), first_of(member + 1) - first_of(member));
  }
  // Each tile has as much room in `saved`.
  [[nodiscard]] const Place& largest() const { return places.back(); }

  std::uint32_t size, members;
  std::vector<Place> places;
};

}  // namespace

struct Pond::Parts {
  const Crew& crew;
  Tiling tiling;
  std::span<const Place> places = tiling.share_of(crew.rank());
  perch::Stream stream{crew.device};
  perch::DeviceBuffer<float> saved{crew.device, places.size() * 2 * tiling.largest().cells};
  perch::DeviceBuffer<Neighbours> routes{crew.device, places.size()};
  perch::Kernel<Tile> kernel = spawn();
  std::uint64_t step = 0;

  [[nodiscard]] perch::Kernel<Tile> spawn() {
    const Place& largest = tiling.largest();
    std::vector<Tile> states;
    for (std::size_t tile = 0; tile < places.size(); ++tile)
      states.push_back({saved.data() + tile * 2 * largest.cells, routes.data() + tile, places[tile]});
    // A thread for each cell of an edge, and a whole number for each side.
    const std::size_t threads = std::min(2 * sides * (largest.width + 1), Tile::max_block_size);
    return crew.device.spawn(
        Crew::kernel, states,
        perch::LaunchOptions::multi_block(states.size(), threads)
            .with_shared_memory(2 * sizeof(float) * largest.cells)
            .with_max_message_size(std::max(sizeof(float) * (1 + largest.width), sizeof(Drop)))
            .with_inbox_capacity(128)
            .with_max_peers(states.size() + sides)
            .with_queue_capacity(16)
            .without_auto_activate());
  }

  [[nodiscard]] std::vector<Neighbours> make_routes() const {
    std::vector<Neighbours> addresses(places.size());
    for (std::uint32_t member = 0; member < crew.size(); ++member) {
      const std::uint32_t first = tiling.first_of(member);
      const auto is_its = [&](std::uint32_t tile) { return tile - first < tiling.share_of(member).size(); };
      if (std::ranges::none_of(
              places, [&](const Place& place) { return std::ranges::any_of(place.neighbours, is_its); }))
        continue;
      const perch::Address<Edge> there = crew.route(member, [&](std::size_t from, std::size_t to) {
        return std::ranges::count(places[from].neighbours, first + to) > 0;
      });
      for (std::size_t tile = 0; tile < places.size(); ++tile) {
        for (std::uint32_t side = 0; side < sides; ++side) {
          if (const std::uint32_t other = places[tile].neighbours[side]; is_its(other))
            addresses[tile][side] = there.block(other - first);
        }
      }
    }
    return addresses;
  }

  // Calls `visit` with the place of each of this member's cells in the square, and in `saved`.
  void for_each_cell(std::uint64_t of_step, const auto& visit) const {
    for (std::size_t tile = 0; tile < places.size(); ++tile) {
      const Place& place = places[tile];
      const std::size_t field = tile * 2 * tiling.largest().cells + of_step % 2 * place.cells;
      for (std::uint32_t y = 0; y < place.height; ++y) {
        for (std::uint32_t x = 0; x < place.width; ++x)
          visit(std::size_t{place.top + y} * tiling.size + place.left + x, field + place.at(x, y));
      }
    }
  }

  template <class Message>
  void tell_all(const Message& message) const {
    kernel.activate();
    for (std::size_t block = 0; block < places.size(); ++block) kernel.send_to(block, message);
    crew.wait_idle();
  }
};

Pond::Pond(const Crew& crew, const Fields& start, std::uint32_t tiles)
    : parts_(new Parts{crew, {crew, start.size, tiles}}) {
  // Now every member has spawned its kernel.
  crew.wait_idle();
  const std::vector<Neighbours> addresses = parts_->make_routes();
  std::vector<float> tiled(parts_->saved.size());
  parts_->for_each_cell(0, [&](std::size_t cell, std::size_t at) { tiled[at] = start.now[cell]; });
  parts_->for_each_cell(1, [&](std::size_t cell, std::size_t at) { tiled[at] = start.before[cell]; });
  parts_->stream.copy(addresses, parts_->routes);
  parts_->stream.copy(tiled, parts_->saved);
  parts_->stream.synchronize();
  crew.wait_idle();
}

Pond::~Pond() = default;

void Pond::step(std::uint32_t steps) {
  parts_->tell_all(Advance{steps});
  parts_->step += steps;
}

void Pond::drop(std::uint32_t x, std::uint32_t y, float height) { parts_->tell_all(Drop{x, y, height}); }

std::vector<float> Pond::field() {
  parts_->kernel.deactivate();
  std::vector<float> tiled(parts_->saved.size());
  parts_->stream.copy(parts_->saved, tiled);
  parts_->stream.synchronize();
  std::vector<float> cells(std::size_t{parts_->tiling.size} * parts_->tiling.size);
  parts_->for_each_cell(parts_->step, [&](std::size_t cell, std::size_t at) { cells[cell] = tiled[at]; });
  parts_->crew.merge(cells);
  return cells;
}

}  // namespace wave
