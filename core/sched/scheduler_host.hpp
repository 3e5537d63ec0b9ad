// The scheduler as a Feature: it owns a scheduled kernel's work queues, reads what the blocks report about
// them, and hands back the items that did not run. perch/detail/protocol/work_queue.hpp has the invariants.
#pragma once

#include "core/kernel/instance.hpp"
#include "core/sched/layout.hpp"
#include "core/support/log.hpp"
#include "perch/detail/meta/work_types.hpp"

namespace perch::detail {

class SchedulerHost final : public Feature {
 public:
  explicit SchedulerHost(const KernelInstance& instance)
      : instance_(instance),
        blocks_(instance.options().grid_size),
        params_(lay_out_scheduler(instance.descriptor(), instance.options(),
                                  instance.runtime().properties().info.warp_size)),
        regions_(instance.runtime(), MemoryKind::Device, 1,
                 scheduler_bytes(instance.descriptor(), instance.options(), params_)),
        statuses_(instance.runtime(), MemoryKind::Coherent, blocks_, sizeof(wire::SchedulerStatus)) {
    params_.global = reinterpret_cast<wire::SchedulerGlobal*>(regions_.bytes().data());
    params_.regions = regions_.bytes().data() + sizeof(wire::SchedulerGlobal);
    params_.jobs = params_.regions + blocks_ * params_.region_bytes;
    params_.joins = params_.jobs + job_table_bytes(instance.descriptor(), instance.options());
    params_.statuses = reinterpret_cast<wire::SchedulerStatus*>(statuses_.bytes().data());

    const Runtime& runtime = instance.runtime();
    const std::chrono::nanoseconds poll_interval(instance.options().scheduler.poll_interval_ns);
    params_.publish_ticks = runtime.to_ticks(publish_interval);
    params_.busy_period_ticks = std::bit_floor(runtime.to_ticks(std::chrono::microseconds(100)));
    params_.poll_ticks = runtime.to_ticks(poll_interval);
    // A sleep on the GPU can last twice as long as was asked.
    params_.sleep_ns =
        static_cast<std::uint32_t>(std::min(poll_interval, instance.options().lease).count() / 4);
    params_.polls_before_sleep = runtime.tuning().polls_before_sleep;
    params_.worker_sleep_ns = runtime.tuning().warp_sleep_ns;
    params_.max_backoff_ticks = runtime.to_ticks(runtime.tuning().max_backoff);
    // This leaves a block the time to claim one part after another, although its scheduler warp pauses.
    params_.offer_ticks = params_.publish_ticks + params_.poll_ticks + params_.max_backoff_ticks;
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
    if (total(&wire::SchedulerStatus::finished) < mark) return false;
    const wire::JoinReport report = last_report();
    if (report.open() == 0) return true;
    // A later item may yet arrive at an earlier join.
    if (instance_.has_work() || last_report().bits != report.bits) return false;
    stuck_report_ = report.bits;
    return true;
  }

  [[nodiscard]] std::optional<Error> failure() const override {
    for (std::size_t block = 0; block < blocks_; ++block) {
      if (const std::uint64_t fault = read(block, &wire::SchedulerStatus::fault); fault != 0)
        return describe_fault(block, static_cast<wire::Fault>(fault - 1));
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
    const wire::JoinReport report = last_report();
    if (report.open() > 0 && report.bits == stuck_report_ && !instance_.has_ended()) {
      raise(Status::Deadlock, "kernel '", instance_.name(), "' has ", report.open(),
            " open join(s), and no item left that could arrive at them; check each join's count, or "
            "terminate to get their continuations back");
    }
  }

  void hand_back(FunctionRef<void(const UnhandledView&)> visit) override {
    print_drop_once();
    if (!has_work() && last_report().open() == 0) return;
    if (instance_.runtime().residency().has_lost_device()) {
      report("kernel '", instance_.name(), "' lost its device, and with it work items, which are in doubt");
      return;
    }
    for (std::size_t block = 0; block < blocks_; ++block) hand_back_from(block, visit);
    hand_back_joins(visit);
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
  using Visit = FunctionRef<void(const UnhandledView&)>;

  [[nodiscard]] std::uint64_t read(std::size_t block, std::uint64_t wire::SchedulerStatus::* field) const {
    return std::atomic_ref(params_.statuses[block].*field).load();
  }

  [[nodiscard]] std::uint64_t total(std::uint64_t wire::SchedulerStatus::* field) const {
    std::uint64_t sum = 0;
    for (std::size_t block = 0; block < blocks_; ++block) sum += read(block, field);
    return sum;
  }

  [[nodiscard]] std::size_t join_bytes() const {
    return join_records(instance_.descriptor(), instance_.options()) *
           join_record_bytes(instance_.descriptor());
  }

  // This has the joins that were open when the kernel last had no item.
  [[nodiscard]] wire::JoinReport last_report() const {
    wire::JoinReport latest{};
    for (std::size_t block = 0; instance_.descriptor().has_joins && block < blocks_; ++block)
      latest.bits = std::max(latest.bits, read(block, &wire::SchedulerStatus::join_report));
    return latest;
  }

  [[nodiscard]] Error describe_fault(std::size_t block, wire::Fault fault) const {
    const SchedulerWarpConfig& config = instance_.options().scheduler;
    const auto error = [&](Status status, const auto&... cause) {
      return Error(status, concat("perch: kernel '", instance_.name(), "': its block ", block, cause...));
    };
    switch (fault) {
      case wire::Fault::JoinsExhausted:
        return error(Status::PoolExhausted,
                     " opened a join, or named an item's block, beyond the join_capacity of ",
                     config.join_capacity, "; terminate hands the work back");
      case wire::Fault::ArrivalTooMany:
        return error(Status::InvalidArgument,
                     " arrived at a join that is not open; it has had all its arrivals already, or belongs "
                     "to another kernel");
      case wire::Fault::NoSuchBlock:
        return error(Status::InvalidArgument,
                     " spawned an item with an OnBlock that is not below the grid_size of ", blocks_);
      case wire::Fault::PoolExhausted: break;
    }
    return error(Status::PoolExhausted, " has more work waiting than its work_queue_capacity of ",
                 config.work_queue_capacity, " and pool_capacity of ", config.pool_capacity,
                 " hold; terminate hands the work back, for a kernel with a larger pool");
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

  [[nodiscard]] std::vector<std::byte> download(std::byte* from, std::size_t bytes) const {
    std::vector<std::byte> copy(bytes);
    instance_.runtime().copy_now({from, bytes}, copy.data());
    return copy;
  }

  // Turns an entry back into a WorkItem, and visits that.
  void visit_item(std::span<const std::byte> entry, std::uint8_t priority, std::size_t block, Visit visit,
                  std::uint32_t missing_arrivals = 0) const {
    const KernelDescriptor& descriptor = instance_.descriptor();
    // The entry ends with the index and the count. If there are several types, a TaggedPayload's tag precedes
    // those.
    constexpr std::size_t word = sizeof(std::uint32_t);
    const std::span range = entry.subspan(descriptor.entry_bytes - 2 * word, 2 * word);
    const std::uint32_t type =
        descriptor.signatures.size() == 1
            ? 0
            : from_bytes<TaggedPayload<1>>(entry.subspan(descriptor.entry_bytes - 4 * word)).type();
    const std::size_t payload_bytes = wire::round_up<std::size_t>(descriptor.payload_bytes[type], word);
    std::vector<std::byte> item(descriptor.signatures[type].message.bytes);
    std::ranges::copy(range, std::ranges::copy(entry.first(payload_bytes), item.begin()).out);
    item[payload_bytes + range.size()] = std::byte{priority};
    visit({item, type, block, false, {}, false, missing_arrivals});
  }

  void hand_back_joins(Visit visit) const {
    if (!instance_.descriptor().has_joins) return;
    const std::vector<std::byte> table = download(params_.joins, join_bytes());
    for (std::size_t at = 0; at < table.size(); at += join_record_bytes(instance_.descriptor())) {
      const std::span record = std::span(table).subspan(at);
      const auto header = from_bytes<wire::JoinHeader>(record);
      if (header.state == 0) continue;
      visit_item(record.subspan(sizeof header), header.target.priority(), header.target.block(), visit,
                 wire::JoinState{header.state}.missing());
    }
  }

  // Visits the parts of a RangeOffer that no block has taken. An entry ends with its index and its count.
  void hand_back_offer(std::span<const std::byte> memory, std::size_t block, Visit visit) const {
    const auto offer = from_bytes<wire::RangeOffer>(memory);
    const wire::Tickets tickets{offer.tickets};
    if (tickets.next() >= tickets.parts()) return;
    const std::span range = memory.subspan(sizeof offer, instance_.descriptor().entry_bytes);
    const auto [index, count] =
        from_bytes<std::array<std::uint32_t, 2>>(range.last(2 * sizeof(std::uint32_t)));
    const std::uint32_t taken = tickets.next() * offer.part;
    const std::array rest{index + taken, count - taken};
    std::vector entry(range.begin(), range.end());
    std::memcpy(&entry[entry.size() - sizeof rest], rest.data(), sizeof rest);
    visit_item(entry, 0, block, visit);
  }

  // Copies one block's region from the device, and visits what is in its transfer slot, offer, ring and pool.
  void hand_back_from(std::size_t block, Visit visit) const {
    const wire::SchedulerLayout layout = region_layout(instance_.descriptor(), instance_.options());
    const auto fetch = [&](std::size_t offset, std::size_t bytes) {
      return download(params_.regions + block * params_.region_bytes + offset, bytes);
    };
    const auto visit_entry = [&](std::span<const std::byte> entries, std::size_t index, std::uint32_t level) {
      visit_item(entries.subspan(index * layout.stride), wire::priority_of(level, params_.levels), block,
                 visit);
    };

    const std::size_t pool_at = layout.saved_shared() + layout.pool();
    const std::vector<std::byte> front = fetch(0, pool_at);
    const auto from = [&](std::size_t offset) { return std::span(front).subspan(offset); };
    const wire::TransferState transfer{from_bytes<wire::TransferSlot>(front).state};
    for (std::size_t at = 0; at < transfer.entries(); ++at)
      visit_entry(from(wire::SchedulerLayout::batch()), at, transfer.level());
    hand_back_offer(from(layout.offer()), block, visit);
    const auto saved = from_bytes<wire::SchedulerShared>(from(layout.saved_shared()));
    const bool has_pooled = std::ranges::any_of(saved.deques, &wire::Deque::pooled);
    const std::vector<std::byte> pool =
        has_pooled ? fetch(pool_at, params_.region_bytes - pool_at) : std::vector<std::byte>();
    const auto pool_index = [&](std::uint32_t level, std::uint32_t place) {
      if (params_.levels == 1) return place;
      const std::size_t row = std::size_t{params_.pool_stride} * layout.stride +
                              place / wire::page_entries * sizeof(wire::PageRow);
      return from_bytes<wire::PageRow>(std::span(pool).subspan(row)).of_level.at(level) * wire::page_entries +
             place % wire::page_entries;
    };
    for (std::uint32_t level = 0; level < params_.levels; ++level) {
      const wire::Deque deque = saved.deques.at(level);
      for (std::uint32_t at = 0; at < deque.pooled; ++at)
        visit_entry(pool, pool_index(level, deque.in_pool(at, params_.pool_stride)), level);
      for (std::uint32_t at = deque.bottom; at != deque.top; ++at)
        visit_entry(from(layout.saved_shared() + layout.ring()), at % layout.ring_capacity, level);
    }
  }

  const KernelInstance& instance_;
  std::size_t blocks_;
  wire::SchedulerParams params_;
  Allocation regions_;
  Allocation statuses_;
  mutable std::atomic<bool> has_reported_drop_ = false;
  mutable std::atomic<std::uint64_t> stuck_report_ =
      0;  // A wait has found this JoinReport with no item left.
};

}  // namespace perch::detail
