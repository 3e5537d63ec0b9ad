// Counts the items of each job, and completes the job's call after the last. protocol/job_table.hpp has the
// invariants.
#pragma once

#include "perch/detail/kernel/reply.hpp"
#include "perch/detail/kernel/sched/work_queue.hpp"
#include "perch/detail/protocol/job_table.hpp"

namespace perch::detail {

// One job, or none. One thread makes each call, except `find_free`. On no job, the calls that count do
// nothing.
class JobRef {
 public:
  JobRef() = default;
  PERCH_DEVICE JobRef(const wire::SchedulerParams& params, std::uint32_t id)
      : record_(id == 0 ? nullptr : as<wire::JobRecord>(params.jobs) + (id - 1)), id_(id) {}

  // Every lane of the scheduler warp calls this. It returns no job if all of the block's records are in use.
  [[nodiscard]] PERCH_DEVICE static JobRef find_free(const LaunchContext& thread,
                                                     const wire::SchedulerParams& params) {
    const auto first = static_cast<std::uint32_t>(thread.block_rank()) * wire::jobs_per_block + 1;
    for (std::uint32_t row = first; row < first + wire::jobs_per_block; row += thread.warp_size()) {
      const JobRef own(params, row + thread.lane());
      const std::uint64_t lanes =
          thread.ballot(AtomicRef(own.record_->is_open).load(std::memory_order::acquire) == 0);
      thread.sync_warp();
      if (lanes != 0) return {params, row + first_lane(lanes)};
    }
    return {};
  }

  [[nodiscard]] PERCH_DEVICE std::uint32_t id() const { return id_; }
  template <class Result>
  [[nodiscard]] PERCH_DEVICE Result* result() const {
    return id_ == 0 ? nullptr : as<Result>(record_->result.data());
  }

  template <class Result>
  PERCH_DEVICE void open(wire::ReplyToken token, std::uint32_t items, const Result& initial) const {
    new (record_->result.data()) Result(initial);
    AtomicRef(record_->pending).store(std::uint64_t{items} + 1);
    record_->outcome = 0;
    record_->token = token;
    record_->open_joins = 0;
    AtomicRef(record_->is_open).store(1);
  }
  PERCH_DEVICE void close() const { AtomicRef(record_->is_open).store(0, std::memory_order::release); }

  PERCH_DEVICE void add_items(std::uint64_t items) const {
    if (id_ != 0 && items > 0) AtomicRef(record_->pending).fetch_add(items);
  }
  PERCH_DEVICE void add_joins(std::int32_t joins) const {
    if (id_ != 0) AtomicRef(record_->open_joins).fetch_add(joins);
  }
  PERCH_DEVICE void fail(wire::Outcome failure) const {
    if (id_ != 0) AtomicRef(record_->outcome).fetch_max(failure.bits);
  }

  // Counts one item as finished, and adds those that the caller has spawned in its place.
  PERCH_DEVICE void finish_item(std::uint64_t spawned) const {
    if (spawned > 0) return add_items(spawned - 1);
    if (id_ == 0 || AtomicRef(record_->pending).fetch_sub(1, std::memory_order::acq_rel) != 1) return;
    const wire::Outcome stuck =
        record_->open_joins > 0 ? wire::Outcome::refusal(Status::InvalidArgument) : wire::Outcome{};
    const wire::Outcome outcome{greatest(record_->outcome, stuck.bits)};
    fence<MemoryScope::System>(std::memory_order::release);
    complete(record_->token, outcome, record_->result, {0, 1});
    close();
  }

 private:
  wire::JobRecord* record_ = nullptr;
  std::uint32_t id_ = 0;
};

}  // namespace perch::detail
