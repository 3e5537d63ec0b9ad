// The thread that makes all of a bridge's MPI calls. It turns the Ferry, counts votes, and watches whether
// the other ranks still answer. It waits for no kernel and no rank; the Clerk does what might.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "mpi/clerk.hpp"
#include "mpi/ferry.hpp"
#include "mpi/jobs.hpp"

namespace perch::detail {

struct Timing {
  Clock::duration peer_timeout;
  Clock::duration ping_interval;  // The same on every rank.
};

// What a round of votes came to.
struct Verdict {
  record::Stance least = record::Stance::Closed;
  bool is_quiet = true;
};

class Pump {
 public:
  Pump(MPI_Comm communicator, Runtime& runtime, std::shared_ptr<Frontier> frontier, Timing timing);

  [[nodiscard]] int rank() const { return mesh_.rank(); }
  [[nodiscard]] int size() const { return mesh_.size(); }
  [[nodiscard]] const std::shared_ptr<Frontier>& frontier() const { return frontier_; }
  [[nodiscard]] Clerk& clerk() { return clerk_; }
  // If so, no future of these will become ready, and the Frontier says why.
  [[nodiscard]] bool has_stopped() const { return has_stopped_; }

  // ---- From any thread. A request throws what its rank refused it with, or that the rank is silent ----

  [[nodiscard]] std::future<Inbox> describe(int rank, std::string kernel, const Freight& freight);
  [[nodiscard]] std::future<Inbox> open(int rank, std::string from, std::string to,
                                        const std::shared_ptr<Bundle>& bundle);
  [[nodiscard]] std::future<Verdict> vote(record::Stance stance);
  // It is ready once every rank has said farewell.
  [[nodiscard]] std::future<void> say_farewell();

  // ---- For the Clerk ----

  void reply(int rank, record::Reply head, std::string cause);
  void add_import(int rank, std::uint32_t route, std::shared_ptr<Bundle> bundle);
  void seal(std::uint32_t route);

  // ---- The end ----

  // After the farewells.
  void close();
  // At any time. It must never be destroyed after this.
  void abandon(const std::string& cause) noexcept;

 private:
  struct Peer {
    Clock::duration unheard{};
    bool has_left = false;
  };
  struct Request {
    int rank;
    std::promise<Inbox> reply;
  };
  struct Tally {
    int votes = 0;
    Verdict verdict;
    std::promise<Verdict> result;
  };

  // Has this thread fulfil a promise, now or later.
  template <class T>
  [[nodiscard]] std::future<T> promise(std::function<void(std::promise<T>)> job);
  [[nodiscard]] std::uint64_t ticket_for(int rank, std::promise<Inbox> reply);

  void run(const std::stop_token& stop) noexcept;
  bool take_turn();
  void take(int rank, record::Kind kind, record::Reader reader);
  void take_reply(int rank, record::Reader reader);
  void count(record::Vote vote);
  void watch_peers(Clock::time_point now);
  [[nodiscard]] bool is_silent(int rank) const;
  [[nodiscard]] std::string silence_of(int rank) const;
  void stop_threads();

  Runtime& runtime_;
  Timing timing_;
  std::shared_ptr<Frontier> frontier_;
  Jobs jobs_;
  std::atomic<std::uint32_t> next_route_ = 0;
  std::atomic<bool> has_stopped_ = false;

  // The thread's own.
  Mesh mesh_;
  Ferry ferry_{mesh_, runtime_, *frontier_};
  std::vector<Peer> peers_{static_cast<std::size_t>(mesh_.size())};
  Clock::time_point watched_at_ = Clock::now(), pinged_at_ = watched_at_;
  std::map<std::uint64_t, Request> requests_;
  std::uint64_t next_ticket_ = 0;
  std::map<std::uint64_t, Tally> tallies_;
  std::uint64_t round_ = 0, departures_at_vote_ = 0;
  int farewells_ = 0;
  std::promise<void> parted_;

  Clerk clerk_{*this, runtime_};
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

}  // namespace perch::detail
