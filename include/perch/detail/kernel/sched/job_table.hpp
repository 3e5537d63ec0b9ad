// Counts the items of each job, and ends the job's call after the last. protocol/job_table.hpp has the
// invariants.
#pragma once

#include "perch/detail/kernel/host/call_writer.hpp"
#include "perch/detail/kernel/sched/work_queue.hpp"
#include "perch/detail/meta/work_types.hpp"
#include "perch/detail/protocol/job_table.hpp"

namespace perch::detail {

// One job, or none. One thread makes each call that is not static. On no job, the calls that count do
// nothing.
template <class Result>
class JobRef {
 public:
  JobRef() = default;
  PERCH_DEVICE JobRef(const wire::SchedulerParams& params, std::uint32_t id)
      : record_(id == 0 ? nullptr : as<wire::JobRecord>(params.jobs) + (id - 1)), id_(id) {}

  // ---- Every lane of the scheduler warp calls these two ----

  // Returns no job if all of the block's records are in use.
  [[nodiscard]] PERCH_DEVICE static JobRef find_free(const LaunchContext& thread,
                                                     const wire::SchedulerParams& params) {
    for (std::uint32_t row = 0; row < wire::jobs_per_block; row += thread.warp_size()) {
      const std::uint64_t lanes = thread.ballot(!JobRef(params, own_id(row + thread.lane())).is_open());
      thread.sync_warp();
      if (lanes != 0) return {params, own_id(row + first_lane(lanes))};
    }
    return {};
  }

  // Marks the block's jobs whose callers no longer wait. Each open one costs a read across the bus.
  PERCH_DEVICE static void note_stops(const LaunchContext& thread, const wire::SchedulerParams& params) {
    for (std::uint32_t at = thread.lane(); at < wire::jobs_per_block; at += thread.warp_size()) {
      const JobRef job(params, own_id(at));
      if (job.is_open() && CallWriter<void>(job.record_->call).read_stop() != Status::Ok)
        AtomicRef(job.record_->is_stopped).store(1);
    }
    thread.sync_warp();
  }

  [[nodiscard]] PERCH_DEVICE std::uint32_t id() const { return id_; }
  [[nodiscard]] PERCH_DEVICE Result* result() const {
    return id_ == 0 ? nullptr : as<Result>(record_->result.data());
  }
  [[nodiscard]] PERCH_DEVICE bool is_stopped() const {
    return id_ != 0 && AtomicRef(record_->is_stopped).load() != 0;
  }

  template <class Payload>
  PERCH_DEVICE void open(const JobCall<Payload, Result>& job) const {
    new (record_->result.data()) Result(job.message.initial);
    AtomicRef(record_->pending).store(std::uint64_t{job.message.item.count} + 1);
    record_->outcome = 0;
    record_->call = CallWriter<void>(job.responder).handle();
    open_joins().store(wire::Versioned::make(wire::Versioned{open_joins().load()}.generation() + 1, 0).bits);
    AtomicRef(record_->is_stopped).store(0);
    AtomicRef(record_->is_open).store(1);
  }
  PERCH_DEVICE void close() const { AtomicRef(record_->is_open).store(0, std::memory_order::release); }

  PERCH_DEVICE void add_items(std::uint64_t items) const {
    if (id_ != 0 && items > 0) AtomicRef(record_->pending).fetch_add(items);
  }
  PERCH_DEVICE void fail(wire::Outcome failure) const {
    if (id_ != 0) AtomicRef(record_->outcome).fetch_max(failure.bits);
  }

  // Returns the generation, for `remove_join`.
  [[nodiscard]] PERCH_DEVICE std::uint32_t add_join() const {
    return id_ == 0 ? 0 : wire::Versioned{open_joins().fetch_add(1)}.generation();
  }
  // Unless the caller runs an item of this record's job, the record can be reused at any time.
  PERCH_DEVICE void remove_join(std::uint32_t generation, JobRef callers) const {
    if (id_ == 0) return;
    for (wire::Versioned seen{open_joins().load()}; seen.generation() == generation;) {
      if (id_ == callers.id_) return void(open_joins().fetch_sub(1));
      if (open_joins().compare_exchange(seen.bits, seen.bits - 1)) return;
    }
  }

  // Counts one item as finished, and adds those that the caller has spawned in its place.
  PERCH_DEVICE void finish_item(std::uint64_t spawned) const {
    if (spawned > 0) return add_items(spawned - 1);
    if (id_ == 0 || AtomicRef(record_->pending).fetch_sub(1, std::memory_order::acq_rel) != 1) return;
    // A failure, such as a refused spawn, is often why a join is still open, so it goes first.
    wire::Outcome outcome{record_->outcome};
    if (!outcome.failed() && wire::Versioned{open_joins().load()}.value() > 0)
      outcome = wire::Outcome::refusal(Status::InvalidArgument);
    const CallWriter<Result> call(record_->call);
    static_cast<void>(outcome.failed() ? call.end(outcome) : call.complete(*result()));
    close();
  }

 private:
  [[nodiscard]] PERCH_DEVICE static std::uint32_t own_id(std::uint32_t index) {
    return own_block() * wire::jobs_per_block + index + 1;
  }
  [[nodiscard]] PERCH_DEVICE bool is_open() const {
    return AtomicRef(record_->is_open).load(std::memory_order::acquire) != 0;
  }
  [[nodiscard]] PERCH_DEVICE AtomicRef<std::uint64_t> open_joins() const {
    return AtomicRef(record_->open_joins);
  }

  wire::JobRecord* record_ = nullptr;
  std::uint32_t id_ = 0;
};

template <class Handler>
using JobOf = JobRef<Stored<typename WorkTypes<Handler>::JobResult>>;

}  // namespace perch::detail
