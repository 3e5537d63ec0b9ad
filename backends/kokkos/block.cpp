// Implements a block's fiber scheduler, its barriers and warp operations, and the diagnosis of hangs.
#include "backends/kokkos/block.hpp"

#include <bit>
#include <cstring>
#include <thread>
#include <utility>

#include "backends/kokkos/ordering.hpp"
#include "core/support/error.hpp"
#include "perch/backend/primitives.hpp"

namespace perch::detail::reference {
namespace {

using namespace std::chrono_literals;

// A spinning lane keeps the rest of its wave from running for this long.
constexpr auto starvation_timeout = 100ms;
// A block that spins on nothing but its own shared memory for this long is deadlocked.
constexpr auto deadlock_limit = 1s;
// A thread yields this often even if it does not seem to spin, because it may be polling many words.
constexpr unsigned atomics_per_yield = 1024;

constinit thread_local Block* running = nullptr;

std::string_view name_of(SyncPoint sync_point) {
  constexpr std::array<std::string_view, 8> names{"nothing",   "sync_grid", "sync_cluster", "sync_block",
                                                  "block_any", "sync_warp", "ballot",       "shuffle"};
  return names.at(static_cast<std::size_t>(sync_point));
}

}  // namespace

Block::Block(const Grid& grid, Cluster& cluster, CooperativeGrid* cooperative)
    : grid_(grid),
      cluster_(cluster),
      cooperative_(cooperative),
      threads_(grid.config.block_dim.volume()),
      warps_(div_ceil(threads_.size(), warp_size_)) {
  for (unsigned rank = 0; rank < threads_.size(); ++rank) {
    Thread& thread = threads_[rank];
    thread.rank = rank;
    thread.index = position_of(rank, grid.config.block_dim);
    warp_of(thread).lanes |= bit_of(thread);
  }
}

Block& Block::current() { return *running; }

// On a GPU shared memory is undefined before its block starts and after it ends, so a kernel must not find
// anything useful in it here.
void Block::poison_shared_memory() {
  if (!shared_.empty()) std::memset(shared_.data(), 0xa5, shared_.size_bytes());
}

void Block::reset(Dim3 index) {
  const Dim3 cluster = grid_.config.cluster_dim;
  block_idx_ = index;
  rank_in_cluster_ = static_cast<unsigned>(
      rank_of({index.x % cluster.x, index.y % cluster.y, index.z % cluster.z}, cluster));
  shared_ = cluster_.shared[rank_in_cluster_];
  for (Warp& warp : warps_) warp = {.lanes = warp.lanes, .ready = warp.lanes};
  for (Thread& thread : threads_) thread.ended = false;
  live_threads_ = threads_.size();
  poison_shared_memory();
  if (const auto seed = machine_.seed)
    random_.emplace(hash_words(*seed, rank_of(index, grid_.config.grid_dim), grid_.serial));
}

void Block::run(Dim3 index) {
  if (machine_.is_lost()) return;
  reset(index);
  if (backend::checks_ordering) begin_checked_block(grid_.device, grid_.name);
  running = this;
  try {
    schedule();
  } catch (const std::exception& error) {
    report(*thread_, concat("it could not be given a stack: ", error.what()));
  }
  // After a fault, threads that had started unwind as they are resumed.
  for (std::size_t rank = 0; live_threads_ > 0 && rank < threads_.size(); ++rank) {
    if (threads_[rank].fiber) resume(threads_[rank]);
  }
  running = nullptr;
  if (grid_.config.cluster_dim != Dim3()) {
    cluster_.barrier.mark_returned(index);
    poison_shared_memory();
  }
  if (cooperative_ == nullptr) return;
  cooperative_->barrier.mark_returned(index);
  cooperative_->deadlocks.report_returned();
}

// ---- The scheduler ----

void Block::schedule() {
  if (!grid_.needs_fibers) {
    thread_ = threads_.data();
    return run_body();
  }
  while (live_threads_ > 0 && !machine_.is_lost()) {
    progressed_ = false;
    const std::uint64_t version = cooperative_ != nullptr ? cooperative_->deadlocks.version() : 0;
    bool ran = false;
    const std::size_t first = random_ ? (*random_)() % warps_.size() : 0;
    for (std::size_t step = 0; step < warps_.size(); ++step)
      ran |= run_warp(warps_[(first + step) % warps_.size()]);
    reporter_.has_progressed |= progressed_;
    if (!ran)
      report_stuck();
    else if (progressed_)
      idle_rounds_ = 0;
    else
      back_off(version);
  }
}

// Resumes each lane that is ready once. Returns whether there was any.
bool Block::run_warp(Warp& warp) {
  if (warp.ready == 0) return false;
  lanes_to_run_ = warp.spinner != nullptr ? bit_of(*std::exchange(warp.spinner, nullptr)) : warp.ready;
  while (Thread* const thread = next_lane(warp)) resume(*thread);
  return true;
}

Block::Thread* Block::next_lane(Warp& warp) {
  if (lanes_to_run_ == 0 || warp.spinner != nullptr || machine_.is_lost()) return nullptr;
  const int from = random_ ? static_cast<int>((*random_)() % 64) : 0;
  const auto lane = static_cast<unsigned>(std::countr_zero(std::rotr(lanes_to_run_, from)) + from) % 64;
  lanes_to_run_ &= ~(std::uint64_t{1} << lane);
  return &lane_of(warp, lane);
}

void Block::resume(Thread& thread) {
  thread_ = &thread;
  if (!thread.fiber) thread.fiber = std::make_unique<Fiber>(body_);
  thread.fiber->resume();
  // The fiber may have moved on to other threads, so `thread_` may no longer be `thread`.
  if (thread_->ended) thread_->fiber.reset();
}

void Block::run_body() {
  try {
    grid_.body(reinterpret_cast<const std::byte*>(grid_.argument.data()));
  } catch (const Aborted&) {  // NOLINT(bugprone-empty-catch): the fault has been reported.
  } catch (const std::exception& error) {
    report(*thread_, concat("it threw an exception, which device code cannot: ", error.what()));
  }
}

// A thread that ends passes its fiber to the next lane if that lane has not started, so a warp that never
// waits needs only one fiber.
void Block::fiber_body() {
  for (;;) {
    thread_->spin.clear();
    run_body();
    Warp& warp = warp_of(*thread_);
    thread_->ended = progressed_ = true;
    warp.ready &= ~bit_of(*thread_);
    --live_threads_;
    Thread* const next = next_lane(warp);
    if (next == nullptr) return;
    if (next->fiber) {
      lanes_to_run_ |= bit_of(*next);
      return;
    }
    next->fiber = std::move(thread_->fiber);
    thread_ = next;
  }
}

void Block::suspend() {
  thread_->fiber->suspend();
  if (machine_.is_lost()) throw Aborted();  // NOLINT(hicpp-exception-baseclass): kernels must not catch it.
}

// Lets other threads run, as far as the profile allows.
void Block::yield() {
  Warp& warp = warp_of(*thread_);
  if (!machine_.profile.independent_lanes) {
    if (thread_->spin.has_spun_for(starvation_timeout, Clock::now()))
      warp.long_spinner = thread_;
    else
      warp.spinner = thread_;
  }
  suspend();
}

// Every runnable thread is waiting for something outside the block, so the block gives up its core.
// `version` is the DeadlockDetector's, from before those threads last ran.
void Block::back_off(std::uint64_t version) {
  constexpr unsigned rounds_before_sleep = 64;
  if (++idle_rounds_ < rounds_before_sleep) {
    std::this_thread::yield();
  } else if (is_deadlocked_on_shared_memory(Clock::now())) {
    const auto spins = [](const Thread& thread) {
      return !thread.ended && thread.sync_point == SyncPoint::None;
    };
    report(*std::ranges::find_if(threads_, spins),
           "deadlock: it spins on shared memory that no thread can change");
  } else {
    check_for_channel_deadlock(version);
    std::this_thread::sleep_for(20us);
  }
}

// ---- Operations of the running thread ----

bool Block::sync_in_block(SyncPoint sync_point, bool vote) {
  Thread& thread = *thread_;
  if (at_barrier_ > 0 && barrier_ != sync_point) {
    fault(concat("divergent barrier: it calls ", name_of(sync_point), " while others wait in ",
                 name_of(barrier_)));
  }
  thread.spin.clear();
  progressed_ = true;
  barrier_ = thread.sync_point = sync_point;
  any_vote_ |= vote;
  warp_of(thread).ready &= ~bit_of(thread);
  if (++at_barrier_ == threads_.size()) {
    if (sync_point < SyncPoint::SyncBlock) wait_for_other_blocks(sync_point);
    for (Warp& warp : warps_) warp.ready = warp.lanes;
    barrier_result_ = std::exchange(any_vote_, false);
    at_barrier_ = 0;
  }
  suspend();
  thread.sync_point = SyncPoint::None;
  return barrier_result_;
}

// Every thread of this block is waiting, so its OS thread may block.
void Block::wait_for_other_blocks(SyncPoint sync_point) {
  if (sync_point == SyncPoint::SyncGrid && cooperative_ == nullptr)
    fault("it calls sync_grid, but was not launched cooperatively");
  Barrier& barrier = sync_point == SyncPoint::SyncGrid ? cooperative_->barrier : cluster_.barrier;
  reporter_.has_progressed = true;
  // A block that polls a channel makes the diagnosis, because it can name the slot.
  const auto still_waiting = [&] {
    if (cooperative_ != nullptr)
      cooperative_->deadlocks.report_stuck(reporter_, cooperative_->deadlocks.version());
  };
  if (const std::optional<Dim3> absent = barrier.arrive_and_wait(still_waiting))
    fault(concat("divergent barrier: it waits in ", name_of(sync_point), " for block ", *absent,
                 ", which has returned"));
}

std::byte* Block::scratch(std::size_t bytes) {
  if (scratch_.empty()) scratch_.resize(div_ceil(bytes, sizeof(SharedChunk)));
  return reinterpret_cast<std::byte*>(scratch_.data());
}

std::byte* Block::map_shared(const std::byte* own, unsigned rank) {
  const std::uint64_t blocks = grid_.config.cluster_dim.volume();
  if (rank >= blocks)
    fault(concat("it asks for the shared memory of block ", rank, ", but its cluster has ", blocks,
                 " block(s)"));
  return reinterpret_cast<std::byte*>(cluster_.shared[rank].data()) + (own - shared_memory());
}

std::uint64_t Block::sync_in_warp(SyncPoint sync_point, std::uint32_t value, unsigned source) {
  Thread& thread = *thread_;
  Warp& warp = warp_of(thread);
  if (warp.arrived != 0 && warp.sync_point != sync_point) {
    fault(concat("divergent warp: it calls ", name_of(sync_point), " while other lanes wait in ",
                 name_of(warp.sync_point)));
  }
  if (const auto lanes = static_cast<unsigned>(std::popcount(warp.lanes)); source >= lanes)
    fault(concat("it shuffles from lane ", source, ", but its warp has ", lanes, " lanes"));
  thread.spin.clear();
  progressed_ = true;
  warp.sync_point = thread.sync_point = sync_point;
  thread.value = value;
  thread.source = source;
  warp.arrived |= bit_of(thread);
  warp.ready &= ~bit_of(thread);
  if (warp.arrived == warp.lanes) release_warp(warp);
  suspend();
  thread.sync_point = SyncPoint::None;
  return thread.result;
}

void Block::release_warp(Warp& warp) {
  const std::span lanes(&lane_of(warp, 0), static_cast<std::size_t>(std::popcount(warp.lanes)));
  std::uint64_t ballot = 0;
  for (std::size_t lane = 0; lane < lanes.size(); ++lane)
    ballot |= std::uint64_t{lanes[lane].value != 0} << lane;
  for (Thread& lane : lanes)
    lane.result = warp.sync_point == SyncPoint::Shuffle ? lanes[lane.source].value : ballot;
  warp.ready = std::exchange(warp.arrived, 0);
}

void Block::observe_atomic(const void* word, std::uint64_t found, bool changed) {
  if (thread_->polled_slot || !grid_.needs_fibers) return;
  if (changed) {
    check_for_starvation(word);
    thread_->spin.clear();
  }
  const bool repeats = !changed && thread_->spin.repeats({word, found});
  progressed_ |= !thread_->spin.is_spinning();
  if (repeats) {
    yield();
  } else if (++atomics_ % atomics_per_yield == 0 || (random_ && (*random_)() % 4 == 0)) {
    // Even lanes in lockstep interleave their atomics, so this lane does not become its wave's spinner.
    suspend();
  }
}

// In lockstep the other lanes try for a lock before its holder goes on, so they get their turn here.
void Block::observe_swap() {
  if (!machine_.profile.independent_lanes && lanes_to_run_ != 0) suspend();
}

// The lanes of a wave run one after another here, so the others may not have reached the puts that precede
// this in lockstep. They therefore run while this lane waits, under every profile.
void Block::poll_channel(PolledSlot slot, FunctionRef<bool()> poll) {
  Thread& thread = *thread_;
  thread.spin.clear();
  progressed_ = true;
  for (thread.polled_slot = slot; !poll();) suspend();
  thread.polled_slot.reset();
  progressed_ = true;
}

void Block::sleep(std::chrono::nanoseconds length) {
  const Clock::time_point until = Clock::now() + length;
  do yield();
  while (Clock::now() < until);
}

bool Block::is_only_runnable_warp() const {
  return std::ranges::all_of(warps_, [&](const Warp& warp) {
    return warp.ready == 0 || &warp == &warps_[thread_->rank / warp_size_];
  });
}

// ---- Diagnosis ----

void Block::check_for_starvation(const void* changed_word) {
  const Thread* const long_spinner = warp_of(*thread_).long_spinner;
  if (long_spinner == nullptr || long_spinner == thread_ || long_spinner->ended) return;
  if (long_spinner->spin.waits_on(changed_word) &&
      long_spinner->spin.has_spun_for(starvation_timeout, Clock::now())) {
    report(
        *long_spinner,
        concat(
            "deadlock: it spins on a word that thread ", thread_->index,
            " of its own wave would write, but on this device the lanes of a wave make no "
            "independent progress; if that word is a lock, have one lane take it for the whole wave, because "
            "the reference reports even a critical section inside the retry loop"));
  }
}

bool Block::is_deadlocked_on_shared_memory(Clock::time_point now) const {
  // Another block of the cluster could still write the word.
  if (grid_.config.cluster_dim != Dim3()) return false;
  const auto is_shared = [&](const SpinDetector::Reading& reading) {
    const std::less<const void*> before;  // NOLINT(modernize-use-transparent-functors)
    return !before(reading.word, shared_.data()) && before(reading.word, shared_.data() + shared_.size());
  };
  return std::ranges::all_of(threads_, [&](const Thread& thread) {
    return thread.ended || thread.sync_point != SyncPoint::None ||
           (thread.spin.has_spun_for(deadlock_limit, now) &&
            std::ranges::all_of(thread.spin.readings(), is_shared));
  });
}

void Block::check_for_channel_deadlock(std::uint64_t version) {
  const auto polls = [](const Thread& thread) { return thread.polled_slot.has_value(); };
  const auto waits = [&](const Thread& thread) {
    return thread.ended || thread.sync_point != SyncPoint::None || polls(thread);
  };
  const auto reader = std::ranges::find_if(threads_, polls);
  if (reader == threads_.end() || !std::ranges::all_of(threads_, waits)) return;
  if (cooperative_->deadlocks.report_stuck(reporter_, version)) {
    const PolledSlot slot = reader->polled_slot.value_or(PolledSlot());
    report(*reader, concat("deadlock: it waits for a value that is never put, in slot ", slot.index,
                           " of channel ", slot.channel));
  }
}

// No thread can run, so some sync point is waiting for a thread that will never reach it.
void Block::report_stuck() {
  const auto in_warp = std::ranges::find_if(
      threads_, [](const Thread& thread) { return thread.sync_point >= SyncPoint::SyncWarp; });
  const Thread& waiter =
      in_warp != threads_.end() ? *in_warp : *std::ranges::find(threads_, false, &Thread::ended);
  const Thread& absent = *std::ranges::find_if(threads_, [&](const Thread& thread) {
    const bool is_expected = in_warp == threads_.end() || &warp_of(thread) == &warp_of(waiter);
    return is_expected && thread.sync_point != waiter.sync_point;
  });
  report(waiter,
         concat("divergent barrier: it waits in ", name_of(waiter.sync_point), " for thread ", absent.index,
                absent.ended ? ", which has returned"
                             : concat(", which waits in ", name_of(absent.sync_point))));
}

void Block::report(const Thread& thread, std::string_view cause) {
  machine_.fault(
      concat("kernel '", grid_.name, "', block ", block_idx_, ", thread ", thread.index, ": ", cause));
}

void Block::fault(std::string_view cause) {
  report(*thread_, cause);
  throw Aborted();  // NOLINT(hicpp-exception-baseclass)
}

}  // namespace perch::detail::reference
