// The scheduler as a Feature: it owns a scheduled kernel's work queues, reads what the blocks report about
// them, and hands back the items that did not run. perch/detail/protocol/work_queue.hpp has the invariants.
#pragma once

#include "core/kernel/instance.hpp"
#include "core/sched/layout.hpp"
#include "core/support/log.hpp"

namespace perch::detail {

class SchedulerHost final : public Feature {
 public:
  explicit SchedulerHost(const KernelInstance& instance)
      : instance_(instance),
        blocks_(instance.options().grid_size),
        params_(lay_out_scheduler(instance.descriptor(), instance.options(),
                                  instance.runtime().properties().info.warp_size)),
        regions_(instance.runtime(), MemoryKind::Device, 1,
                 sizeof(wire::TransferSlot) + blocks_ * params_.region_bytes),
        statuses_(instance.runtime(), MemoryKind::Coherent, blocks_, sizeof(wire::SchedulerStatus)) {
    params_.active_count = reinterpret_cast<std::uint32_t*>(regions_.bytes().data());
    params_.regions = regions_.bytes().data() + sizeof(wire::TransferSlot);
    params_.statuses = reinterpret_cast<wire::SchedulerStatus*>(statuses_.bytes().data());

    const Runtime& runtime = instance.runtime();
    const std::chrono::nanoseconds poll_interval(instance.options().scheduler.poll_interval_ns);
    params_.publish_ticks = runtime.to_ticks(publish_interval);
    params_.poll_ticks = runtime.to_ticks(poll_interval);
    // A sleep on the GPU can last twice as long as was asked.
    params_.sleep_ns =
        static_cast<std::uint32_t>(std::min(poll_interval, instance.options().lease).count() / 4);
    params_.polls_before_sleep = runtime.tuning().polls_before_sleep;
    params_.worker_sleep_ns = runtime.tuning().warp_sleep_ns;
    params_.max_backoff_ticks = runtime.to_ticks(runtime.tuning().max_backoff);
  }

  void add_params(wire::KernelParams& params) const override { params.scheduler = params_; }
  void add_metrics(Metrics& metrics) const override {
    metrics.work_bytes = regions_.bytes().size();
    metrics.spawns_refused = total(&wire::SchedulerStatus::spawns_refused);
  }

  [[nodiscard]] bool has_work() const override {
    for (std::size_t block = 0; block < blocks_; ++block) {
      const std::uint64_t finished = read(block, &wire::SchedulerStatus::finished);
      if (read(block, &wire::SchedulerStatus::taken) != finished) return true;
    }
    return false;
  }

  [[nodiscard]] std::uint64_t progress() const override { return total(&wire::SchedulerStatus::run); }

  [[nodiscard]] std::uint64_t mark_work() const override { return total(&wire::SchedulerStatus::taken); }
  // The sum reaches the mark only once every block has finished what it had taken then, or once a block has
  // seen the whole kernel idle after it took a later item.
  [[nodiscard]] bool has_finished(std::uint64_t mark) const override {
    return total(&wire::SchedulerStatus::finished) >= mark;
  }

  // The kernel fails if one of its pools is exhausted.
  [[nodiscard]] std::optional<Error> failure() const override {
    for (std::size_t block = 0; block < blocks_; ++block) {
      if (read(block, &wire::SchedulerStatus::overflowed) == 0) continue;
      const SchedulerWarpConfig& config = instance_.options().scheduler;
      return Error(Status::PoolExhausted,
                   concat("perch: kernel '", instance_.name(), "': its block ", block,
                          " has more work waiting than its work_queue_capacity of ",
                          config.work_queue_capacity, " and pool_capacity of ", config.pool_capacity, " hold",
                          params_.levels > 1 ? concat(", divided among ", params_.levels, " levels") : "",
                          "; terminate hands the work back, for a kernel with a larger pool"));
    }
    return std::nullopt;
  }

  // Every later wait throws too, because one that succeeded would claim that all the work so far had run. But
  // a handler whose reads of a status are not tracked may be correct, so for that one this only prints.
  void require_no_dropped_work() const override {
    if (!instance_.descriptor().tracks_spawn_status) {
      print_drop_once();
    } else if (has_dropped_work()) {
      has_reported_drop_ = true;
      raise(Status::TooManySends, describe_drop());
    }
  }

  void hand_back(FunctionRef<void(const UnhandledView&)> visit) override {
    print_drop_once();
    if (!has_work()) return;
    if (instance_.runtime().residency().has_lost_device()) {
      report("kernel '", instance_.name(), "' lost its device, and with it work items, which are in doubt");
      return;
    }
    for (std::size_t block = 0; block < blocks_; ++block) hand_back_from(block, visit);
  }

  [[nodiscard]] std::vector<WorkMetrics> work_metrics() const {
    std::vector<WorkMetrics> metrics;
    for (std::size_t block = 0; block < blocks_; ++block) {
      metrics.push_back({read(block, &wire::SchedulerStatus::run),
                         read(block, &wire::SchedulerStatus::stolen),
                         read(block, &wire::SchedulerStatus::shared),
                         instance_.runtime().from_ticks(read(block, &wire::SchedulerStatus::idle_ticks))});
    }
    return metrics;
  }

 private:
  [[nodiscard]] std::uint64_t read(std::size_t block, std::uint64_t wire::SchedulerStatus::* field) const {
    return std::atomic_ref(params_.statuses[block].*field).load();
  }

  [[nodiscard]] std::uint64_t total(std::uint64_t wire::SchedulerStatus::* field) const {
    std::uint64_t sum = 0;
    for (std::size_t block = 0; block < blocks_; ++block) sum += read(block, field);
    return sum;
  }

  [[nodiscard]] bool has_dropped_work() const { return total(&wire::SchedulerStatus::has_dropped_work) != 0; }

  void print_drop_once() const {
    if (has_dropped_work() && !has_reported_drop_.exchange(true)) report(describe_drop());
  }

  [[nodiscard]] std::string describe_drop() const {
    const std::string refusals = concat(total(&wire::SchedulerStatus::spawns_refused),
                                        " spawn(s) were refused, because each thread may make ",
                                        instance_.descriptor().max_spawns, " for an item");
    if (instance_.descriptor().tracks_spawn_status) {
      return concat(
          "kernel '", instance_.name(), "' has dropped work: ", refusals,
          ", and its handler ignored the status; raise MaxSpawns, spawn a range, or check the status");
    }
    return concat(
        "kernel '", instance_.name(), "' may have dropped work: ", refusals,
        "; that work is lost unless the handler ran it itself. With perch::MaxSpawns in PERCH_TRAITS, "
        "a refusal that the handler ignores is an error, and one that it reads is not reported");
  }

  // Copies one block's region from the device, and visits what is in its transfer slot, deques and pools.
  void hand_back_from(std::size_t block, FunctionRef<void(const UnhandledView&)> visit) const {
    const std::uint32_t entry_bytes = instance_.descriptor().entry_bytes;
    const wire::SchedulerLayout layout = region_layout(instance_.descriptor(), instance_.options().scheduler);
    const auto fetch = [&](std::size_t offset, std::size_t bytes) {
      std::vector<std::byte> copy(bytes);
      instance_.runtime().copy_now({params_.regions + block * params_.region_bytes + offset, bytes},
                                   copy.data());
      return copy;
    };
    std::vector<std::byte> item(sizes_of(instance_.descriptor()).message_bytes);
    const auto visit_entry = [&](std::span<const std::byte> entries, std::size_t index, std::uint32_t level) {
      std::ranges::copy(entries.subspan(index * layout.stride, entry_bytes), item.begin());
      item[entry_bytes] = std::byte{wire::priority_of(level, layout.levels)};
      visit({item, 0, block, false});
    };

    const std::size_t pools = layout.saved_shared() + layout.pools();
    const std::vector<std::byte> front = fetch(0, pools);
    const auto from = [&](std::size_t offset) { return std::span(front).subspan(offset); };
    const wire::TransferState transfer{from_bytes<wire::TransferSlot>(front).state};
    for (std::size_t at = 0; at < transfer.entries(); ++at)
      visit_entry(from(wire::SchedulerLayout::batch()), at, transfer.level());
    const auto saved = from_bytes<wire::SchedulerShared>(from(layout.saved_shared()));
    for (std::uint32_t level = 0; level < layout.levels; ++level) {
      const wire::Deque deque = saved.deques.at(level);
      for (std::uint32_t at = deque.bottom; at != deque.top; ++at)
        visit_entry(from(layout.saved_shared() + layout.rings()),
                    level * layout.ring_capacity + at % layout.ring_capacity, level);
      if (deque.pooled == 0) continue;
      const std::size_t pool_bytes = std::size_t{params_.pool_stride} * layout.stride;
      const std::vector<std::byte> pool = fetch(pools + level * pool_bytes, pool_bytes);
      for (std::uint32_t at = 0; at < deque.pooled; ++at)
        visit_entry(pool, deque.in_pool(at, params_.pool_stride), level);
    }
  }

  const KernelInstance& instance_;
  std::size_t blocks_;
  wire::SchedulerParams params_;
  Allocation regions_;  // This holds the active count, and then each block's region.
  Allocation statuses_;
  mutable std::atomic<bool> has_reported_drop_ = false;
};

}  // namespace perch::detail
