// See workshop.hpp.
#include "core/workshop.hpp"

#include <algorithm>
#include <atomic>
#include <iostream>

#include "core/actor.hpp"
#include "core/raise.hpp"
#include "core/runtime.hpp"

namespace perch::detail {

Workshop::Workshop(const Actor& actor, const wire::Shop& layout)
    : actor_(actor),
      shop_(layout),
      yards_(actor.runtime(), MemoryKind::Device, 1, sizeof(wire::Hatch) + blocks() * layout.yard_bytes),
      timesheets_(actor.runtime(), MemoryKind::Coherent, blocks(), sizeof(wire::Timesheet)) {
  shop_.tokens = reinterpret_cast<std::uint32_t*>(yards_.bytes().data());
  shop_.yards = yards_.bytes().data() + sizeof(wire::Hatch);
  shop_.timesheets = reinterpret_cast<wire::Timesheet*>(timesheets_.bytes().data());
}

std::size_t Workshop::blocks() const { return actor_.options().grid_size; }

std::uint64_t Workshop::read(std::size_t block, std::uint64_t wire::Timesheet::* field) const {
  return std::atomic_ref(shop_.timesheets[block].*field).load();
}

bool Workshop::has_work() const {
  for (std::size_t block = 0; block < blocks(); ++block) {
    const std::uint64_t finished = read(block, &wire::Timesheet::finished);
    if (read(block, &wire::Timesheet::taken) != finished) return true;
  }
  return false;
}

std::optional<Error> Workshop::overflow() const {
  for (std::size_t block = 0; block < blocks(); ++block) {
    if (read(block, &wire::Timesheet::overflowed) == 0) continue;
    const SchedulerWarpConfig& config = actor_.options().scheduler;
    return Error(Status::PoolExhausted,
                 concat("perch: kernel '", actor_.name(), "': its block ", block,
                        " has more work waiting than its work_queue_capacity of ", config.work_queue_capacity,
                        " and pool_capacity of ", config.pool_capacity, " hold",
                        shop_.levels > 1 ? concat(", divided among ", shop_.levels, " levels") : "",
                        "; terminate hands the work back, for a kernel with a larger pool"));
  }
  return std::nullopt;
}

void Workshop::hand_back(FunctionRef<void(const Leftover&)> visit) const {
  if (!has_work()) return;
  if (actor_.runtime().keeper().has_lost_device()) {
    std::cerr << "perch: kernel '" << actor_.name()
              << "' lost its device, and with it work items, which are in doubt\n";
    return;
  }
  for (std::size_t block = 0; block < blocks(); ++block) hand_back_from(block, visit);
}

void Workshop::hand_back_from(std::size_t block, FunctionRef<void(const Leftover&)> visit) const {
  const std::uint32_t entry_bytes = actor_.blueprint().entry_bytes;
  const wire::Yard yard{wire::entry_stride(entry_bytes), shop_.levels, shop_.ring_capacity};
  const auto fetch = [&](std::size_t offset, std::size_t bytes) {
    std::vector<std::byte> copy(bytes);
    actor_.runtime().copy_now({shop_.yards + block * shop_.yard_bytes + offset, bytes}, copy.data());
    return copy;
  };
  std::vector<std::byte> item(actor_.blueprint().extents.message_bytes);
  const auto hand = [&](std::span<const std::byte> entries, std::size_t index, std::uint32_t shelf) {
    std::ranges::copy(entries.subspan(index * yard.stride, entry_bytes), item.begin());
    item[entry_bytes] = std::byte{wire::priority_on(shelf, yard.levels)};
    visit({item, 0, block, false});
  };

  const std::size_t pools = yard.workbench() + yard.pools();
  const std::vector<std::byte> front = fetch(0, pools);
  const auto from = [&](std::size_t offset) { return std::span(front).subspan(offset); };
  const wire::Door door{from_bytes<wire::Hatch>(front).door};
  for (std::size_t at = 0; at < door.entries(); ++at) hand(from(wire::Yard::batch()), at, door.shelf());
  const auto bench = from_bytes<wire::Workbench>(from(yard.workbench()));
  for (std::uint32_t number = 0; number < yard.levels; ++number) {
    const wire::Shelf shelf = bench.shelves.at(number);
    for (std::uint32_t at = shelf.bottom; at != shelf.top; ++at)
      hand(from(yard.workbench() + yard.rings()), number * yard.ring_capacity + at % yard.ring_capacity,
           number);
    if (shelf.pooled == 0) continue;
    const std::size_t pool_bytes = std::size_t{shop_.pool_stride} * yard.stride;
    const std::vector<std::byte> pool = fetch(pools + number * pool_bytes, pool_bytes);
    for (std::uint32_t at = 0; at < shelf.pooled; ++at)
      hand(pool, shelf.in_pool(at, shop_.pool_stride), number);
  }
}

}  // namespace perch::detail
