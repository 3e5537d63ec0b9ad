// The state of a Bridge, its collective waits and its shutdown. These functions run on the application's
// threads, which hand the MPI work to the ProgressEngine and wait for the result.
#pragma once

#include <shared_mutex>

#include "core/support/log.hpp"
#include "core/support/no_destructor.hpp"
#include "mpi/finalize_hook.hpp"
#include "mpi/progress_engine.hpp"

namespace perch::detail {

// The time limit of a collective call, which may consist of several waits.
class Deadline {
 public:
  Deadline(Wait wait, std::string_view operation, Clock::duration min_stall_timeout = {})
      : wait_(wait), operation_(operation), min_stall_timeout_(min_stall_timeout) {}

  [[nodiscard]] Wait remaining() const {
    return wait_.limit == forever ? wait_ : Wait::up_to(wait_.limit - (Clock::now() - start_));
  }
  [[nodiscard]] Clock::duration min_stall_timeout() const { return min_stall_timeout_; }
  void throw_if_expired() const {
    if (remaining().limit > Clock::duration::zero()) return;
    raise(Status::Timeout, "the ranks are not all idle after the time given to ", operation_,
          ", or have not all called it");
  }

 private:
  Wait wait_;
  std::string_view operation_;
  Clock::duration min_stall_timeout_;
  Clock::time_point start_ = Clock::now();
};

class BridgeImpl : Noncopyable {
 public:
  BridgeImpl(Runtime& runtime, const Connection& connection)
      : routes_(runtime, connection.world_rank, connection.world_size),
        peer_timeout_(connection.peer_timeout) {
    // Nothing may throw once its threads run.
    engine_ = std::make_unique<ProgressEngine>(connection, routes_);  // NOLINT(*-prefer-member-initializer)
  }

  ~BridgeImpl() {
    end();
    if (is_abandoned_) leak(engine_.release());
  }

  [[nodiscard]] const RemoteRoutes& routes() const { return routes_; }
  [[nodiscard]] ProgressEngine& engine() const { return *engine_; }

  // Throws unless routes to this rank can still be made. Shutdown waits for the returned lock.
  [[nodiscard]] std::shared_lock<std::shared_timed_mutex> begin_routing(int rank) {
    if (rank < 0 || rank >= engine_->size())
      raise(Status::InvalidArgument, "the rank is ", rank, ", but must be from 0 to ", engine_->size() - 1);
    std::shared_lock lock(routing_);
    if (has_closed_routes_) raise(Status::InvalidState, "this Bridge was shut down");
    return lock;
  }

  [[nodiscard]] ReceiverInfo await_response(std::future<ReceiverInfo> response) const {
    while (!is_ready_soon(response)) {
      if (engine_->has_stopped()) raise(Status::InvalidState, routes_.peers().silence());
    }
    return response.get();
  }

  [[nodiscard]] ReceiverInfo describe(int rank, std::string_view kernel,
                                      const MessageType& message_type) const {
    if (rank == engine_->rank()) return routes_.describe(kernel, message_type);
    return await_response(engine_->describe(rank, std::string(kernel), message_type));
  }

  void wait_idle(Wait wait) {
    const auto collective = enter_collective("wait_idle");
    if (phase_ != record::ShutdownPhase::Running || has_ended_)
      raise(Status::InvalidState, "this Bridge was shut down");
    static_cast<void>(agree_on_idle({wait, "wait_idle"}));
  }

  // Other threads may send until the routes are closed, so the ranks agree on idleness both before and after
  // they close them.
  void shutdown(Wait wait, Clock::duration min_stall_timeout = {}) {
    using enum record::ShutdownPhase;
    const auto collective = enter_collective("shutdown");
    if (has_ended_) return;
    const Deadline deadline(wait, "shutdown", min_stall_timeout);
    phase_ = std::max(phase_, Draining);
    while (!all_gone_.valid()) {
      const record::ShutdownPhase min_phase = agree_on_idle(deadline);
      if (min_phase == Closed) all_gone_ = engine_->say_goodbye();
      if (min_phase != Draining) continue;
      close_routes(deadline);
      phase_ = Closed;
    }
    await([&] { return is_ready_soon(all_gone_); }, deadline);
    has_ended_ = true;
    engine_->close();
  }

 private:
  static constexpr std::chrono::milliseconds poll_interval{1};

  static bool is_ready_soon(const auto& future) {
    return future.wait_for(poll_interval) == std::future_status::ready;
  }

  [[nodiscard]] std::unique_lock<std::mutex> enter_collective(std::string_view name) {
    std::unique_lock lock(collective_, std::try_to_lock);
    if (!lock)
      raise(Status::InvalidState, name,
            " is collective, and another thread is in such a call of this Bridge");
    return lock;
  }

  void await(FunctionRef<bool()> is_ready, const Deadline& deadline) const {
    while (!is_ready()) {
      if (const std::string silence = routes_.peers().silence(); !silence.empty())
        raise(engine_->has_stopped() ? Status::InvalidState : Status::Timeout, silence);
      deadline.throw_if_expired();
    }
  }

  // Votes until a round is quiet, and returns the earliest shutdown phase of any rank in that round.
  [[nodiscard]] record::ShutdownPhase agree_on_idle(const Deadline& deadline) {
    for (;;) {
      if (!vote_.valid()) {
        routes_.wait_idle(deadline.remaining(), deadline.min_stall_timeout());
        vote_ = engine_->vote(phase_);
      }
      await([&] { return is_ready_soon(vote_); }, deadline);
      if (const VoteResult result = vote_.get(); result.is_quiet) return result.min_phase;
      deadline.throw_if_expired();
    }
  }

  void close_routes(const Deadline& deadline) {
    // The last vote may come from a call that timed out, and more messages may have been sent since.
    routes_.wait_idle(deadline.remaining(), deadline.min_stall_timeout());
    has_closed_routes_ = true;
    std::unique_lock lock(routing_, std::defer_lock);
    await([&] { return lock.try_lock_for(poll_interval); }, deadline);
    engine_->control().refuse_all();
    await([&] { return std::this_thread::sleep_for(poll_interval), !engine_->control().has_exports(); },
          deadline);
  }

  // Shuts down, or abandons the other ranks if that fails.
  void end() noexcept {
    if (has_ended_ || !engine_) return;
    if (std::uncaught_exceptions() <= exceptions_at_start_ && !Runtime::is_exiting()) {
      try {
        // Another rank may still activate the kernel that blocks this one.
        return shutdown(Wait::untimed(), peer_timeout_);
      } catch (const Error& error) {
        report("the Bridge of rank ", engine_->rank(), " could not shut down: ", cause_of(error));
      }
    }
    has_ended_ = is_abandoned_ = has_closed_routes_ = true;
    engine_->abandon(concat("rank ", engine_->rank(), " has left its Bridge without shutting it down"));
  }

  RemoteRoutes routes_;
  Clock::duration peer_timeout_;
  int exceptions_at_start_ = std::uncaught_exceptions();
  std::unique_ptr<ProgressEngine> engine_;
  std::shared_timed_mutex routing_;
  std::atomic<bool> has_closed_routes_ = false;

  std::mutex collective_;  // Guards the members below, which let a later call resume a wait that threw.
  record::ShutdownPhase phase_ = record::ShutdownPhase::Running;
  std::future<VoteResult> vote_;
  std::future<void> all_gone_;
  bool has_ended_ = false;
  bool is_abandoned_ = false;

  FinalizeHook finalize_hook_{[this] { end(); }};  // This is last, because `end` uses all the others.
};

}  // namespace perch::detail
