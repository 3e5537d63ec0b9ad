// See layout.hpp.
#include "core/layout.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "core/raise.hpp"

namespace perch::detail {
namespace {

// Enough bytes in flight for one block to outrun one host thread, and little enough to leave the SM to
// others.
constexpr std::size_t stage_budget = 40 * std::size_t{1024};
// Where a group takes many messages in turn, this many make the read across the bus a small part of the work.
constexpr std::size_t messages_staged_for_a_group = 32;

class Packer {
 public:
  Packer(std::size_t start, std::size_t alignment) : end_(start), alignment_(alignment) {}

  std::size_t place(std::size_t bytes) {
    const std::size_t at = end();
    end_ = at + bytes;
    return at;
  }
  [[nodiscard]] std::size_t end() const { return wire::round_up(end_, alignment_); }

 private:
  std::size_t end_;
  std::size_t alignment_;
};

std::uint32_t narrow(std::size_t value) { return static_cast<std::uint32_t>(value); }

wire::TableLayout lay_out_table(const LaunchOptions& options) {
  // A block's table has a leg for each block of every kernel that it sends to, however few of those are its
  // peers.
  constexpr std::uint32_t legs_for_each_end = 4;
  wire::TableLayout layout{};
  layout.max_ends = narrow(options.max_peers.value_or(0)) + wire::own_links;
  layout.max_legs = legs_for_each_end * layout.max_ends;
  Packer packer(sizeof(wire::TableHead), wire::max_alignment);
  layout.peers = narrow(packer.place(wire::max_names * sizeof(wire::Peer)));
  layout.legs = narrow(packer.place(layout.max_legs * sizeof(wire::Leg)));
  layout.outlets = narrow(packer.place(layout.max_ends * sizeof(wire::End)));
  layout.inlets = narrow(packer.place(layout.max_ends * sizeof(wire::End)));
  layout.bytes = narrow(wire::round_up(packer.end(), alignof(wire::Bulletin)));
  return layout;
}

// All that concerns the seats, and the table's layout.
wire::Post lay_out_seats(const Blueprint& blueprint, const LaunchOptions& options, wire::RingShape shape) {
  wire::Post post{};
  post.layout = lay_out_table(options);
  post.seat = wire::seat_shape(shape.duos, blueprint.extents.reply_bytes > 0);
  post.max_bytes = shape.max_bytes;
  post.log2_capacity = shape.log2_capacity;
  post.has_parcels = shape.has_parcels();
  const std::uint32_t most =
      blueprint.scope == Scope::Thread ? wire::max_seats_at_thread_scope : wire::max_seats;
  post.seats = std::clamp(narrow(options.block_size) >> post.seat.log2_lanes, 1U,
                          std::min(most, post.layout.max_ends));
  return post;
}

wire::Yard yard_for(const Blueprint& blueprint, const SchedulerWarpConfig& config) {
  const std::size_t levels = config.scheduler.priority_levels;
  return {wire::entry_stride(blueprint.entry_bytes), narrow(levels),
          narrow(std::bit_floor(config.work_queue_capacity / levels))};
}

// In entries for each thread. Work in a pocket has no priority, and is not dealt.
std::size_t pocket_depth(const Blueprint& blueprint, const SchedulerConfig& config) {
  const bool has_pockets = blueprint.scope == Scope::Thread && blueprint.max_spawns > 0 &&
                           config.priority_levels == 1 && config.strategy != SchedulingStrategy::RoundRobin;
  return has_pockets ? 3 : 0;
}

std::size_t work_bytes_on_chip(const Blueprint& blueprint, const LaunchOptions& options) {
  const wire::Yard yard = yard_for(blueprint, options.scheduler);
  return yard.pools() +
         pocket_depth(blueprint, options.scheduler.scheduler) * options.block_size * yard.stride;
}

std::size_t counter_bytes(const wire::Post& post) {
  return sizeof(wire::Counter) + std::size_t{post.seats} * post.seat.stride;
}

}  // namespace

wire::RingShape ring_shape_for(const Extents& extents, std::size_t capacity, std::size_t max_message_bytes) {
  wire::RingShape shape{};
  shape.max_bytes = extents.accepts_run ? narrow(max_message_bytes) : extents.message_bytes;
  const std::uint32_t duos = wire::duos_for(shape.has_parcels() ? extents.letter_bytes : shape.max_bytes);
  shape.duos = static_cast<std::uint8_t>(duos);
  shape.stride = static_cast<std::uint8_t>(wire::stride_of(duos));
  shape.log2_capacity = static_cast<std::uint8_t>(std::countr_zero(capacity));
  return shape;
}

std::size_t shared_bytes_for_k2k(const Blueprint& blueprint, const LaunchOptions& options,
                                 wire::RingShape shape) {
  const wire::Post post = lay_out_seats(blueprint, options, shape);
  return counter_bytes(post) + post.layout.bytes;
}

wire::Post lay_out_post(const Blueprint& blueprint, const LaunchOptions& options, wire::RingShape shape,
                        wire::SharedLayout& shared, std::size_t available) {
  // The rings are copied at each end of a lease, and crowd other blocks out.
  constexpr std::size_t ring_budget = 64 * std::size_t{1024};
  wire::Post post = lay_out_seats(blueprint, options, shape);
  post.table = narrow(wire::after_state(blueprint.state_bytes) + counter_bytes(post));
  post.rings = shared.bytes;
  const std::size_t ring_bytes = options.cluster_size * shape.bytes();
  if (ring_bytes <= std::min(ring_budget, available - shared.bytes))
    post.ring_bytes_on_chip = narrow(ring_bytes);
  shared.bytes += post.ring_bytes_on_chip;
  shape.max_bytes = 0;
  post.own_ring_bytes = ring_bytes + shape.bytes();
  return post;
}

wire::Shop lay_out_shop(const Blueprint& blueprint, const LaunchOptions& options, std::size_t warp_size) {
  const SchedulerWarpConfig& config = options.scheduler;
  const wire::Yard yard = yard_for(blueprint, config);
  wire::Shop shop{};
  shop.scheduler_warp = narrow(config.scheduler_warp_id);
  shop.levels = yard.levels;
  shop.ring_capacity = yard.ring_capacity;
  const std::size_t pool = config.pool_capacity / yard.levels;
  const std::size_t pockets = pocket_depth(blueprint, config.scheduler);
  shop.intake_limit = narrow((yard.ring_capacity + pool + 1) / 2);
  // At the end of a lease the workers put back what they have in hand, which is no growth.
  shop.pool_capacity = narrow(pool + (blueprint.max_spawns > 0 ? options.block_size * (1 + pockets) : 0));
  shop.pool_stride = narrow(shop.pool_capacity + options.block_size * (blueprint.max_spawns + pockets));
  shop.pocket_capacity = narrow(pockets * warp_size);
  shop.yard_bytes = wire::round_up(
      yard.workbench() + yard.pools() + std::size_t{yard.levels} * shop.pool_stride * yard.stride,
      sizeof(wire::Hatch));
  shop.steal_threshold = narrow(config.scheduler.steal_threshold);
  shop.share_threshold = narrow(config.scheduler.share_threshold);
  shop.max_batch = std::min(narrow(config.scheduler.max_steal_batch), shop.intake_limit);
  shop.neighbours = narrow(config.scheduler.steal_neighborhood);
  shop.strategy = config.scheduler.strategy;
  return shop;
}

wire::QueueLayout lay_out_queues(const Extents& extents, const LaunchOptions& options) {
  const std::size_t inputs = options.input_queue_capacity;
  const std::size_t outputs = options.output_queue_capacity;
  wire::QueueLayout layout{};
  layout.input_capacity = narrow(inputs);
  layout.output_capacity = narrow(outputs);
  layout.max_run_bytes = narrow(options.max_message_size.value_or(0));
  layout.message_stride =
      wire::stride_for(extents.accepts_run ? layout.max_run_bytes : extents.message_bytes);
  layout.reply_stride =
      wire::stride_for(std::max(extents.reply_bytes, extents.returns_run ? layout.max_run_bytes : 0));

  const std::size_t replies = extents.reply_bytes > 0 ? outputs : 0;
  Packer packer(wire::receipts_offset + outputs * extents.receipt_words * sizeof(std::uint64_t),
                alignof(wire::Doorbell));
  layout.headers = packer.place(inputs * sizeof(wire::Header));
  layout.messages = packer.place(inputs * layout.message_stride);
  layout.outcomes = packer.place(replies * sizeof(wire::Outcome));
  layout.replies = packer.place(replies * layout.reply_stride);
  layout.parcels = packer.place(extents.has_parcels ? replies * layout.reply_stride : 0);
  layout.tail = packer.place(extents.tail_words * sizeof(std::uint64_t));
  layout.bytes = packer.end();
  return layout;
}

wire::SharedLayout lay_out_shared(std::string_view who, const Blueprint& blueprint,
                                  const LaunchOptions& options, const wire::QueueLayout& queue,
                                  std::size_t available, std::size_t for_k2k) {
  const std::size_t message_bytes =
      queue.message_stride <= longest_staged_message(blueprint.scope) ? queue.message_stride : 0;
  const std::size_t reply_bytes = wire::stride_for(blueprint.extents.staged_reply_bytes);
  const bool is_scheduled = options.scheduler.is_enabled();
  const std::size_t for_work = is_scheduled ? work_bytes_on_chip(blueprint, options) : 0;
  const auto with_stage_for = [&](std::size_t messages) {
    Packer packer(wire::after_state(blueprint.state_bytes) + for_k2k, wire::max_alignment);
    wire::SharedLayout layout{};
    layout.stage_capacity = narrow(messages);
    layout.user_bytes = narrow(options.shared_memory_size);
    layout.work = narrow(packer.place(for_work));
    layout.user = narrow(packer.place(options.shared_memory_size));
    layout.headers = narrow(packer.place(messages * sizeof(wire::Header)));
    layout.outcomes = narrow(packer.place(messages * sizeof(wire::Outcome)));
    layout.messages = narrow(packer.place(messages * message_bytes));
    // A receipt is always read whole, even from the last and shortest reply.
    layout.replies = narrow(packer.place(messages * reply_bytes + sizeof(wire::Desk::message)));
    layout.bytes = narrow(packer.end());
    return layout;
  };

  const std::size_t each = sizeof(wire::Header) + sizeof(wire::Outcome) + message_bytes + reply_bytes;
  const std::size_t wanted = is_scheduled                      ? 1
                             : blueprint.scope >= Scope::Block ? messages_staged_for_a_group
                                                               : options.block_size;
  // Every block of a grid gets a stage, though only the first uses more than one place.
  const std::size_t budget = blueprint.scope == Scope::Grid ? stage_budget / 4 : stage_budget;
  std::size_t messages = std::min({wanted, options.block_size, options.input_queue_capacity, budget / each});
  while (messages > 1 && with_stage_for(messages).bytes > available) messages /= 2;

  const wire::SharedLayout layout = with_stage_for(messages);
  if (layout.bytes > available) {
    raise(Status::InvalidArgument, "kernel '", who, "': shared_memory_size is ", options.shared_memory_size,
          " bytes, the handler's state takes ", blueprint.state_bytes, " and Perch ",
          layout.bytes - options.shared_memory_size - blueprint.state_bytes, ", but a block has ", available,
          " bytes of shared memory; ",
          is_scheduled ? concat("lower work_queue_capacity, which takes ", for_work, ", or ") : "",
          "keep the rest in a DeviceBuffer");
  }
  return layout;
}

}  // namespace perch::detail
