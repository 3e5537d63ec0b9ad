// The rows rank_hop and rank_hop_event_driven time a 64 B message from a handler of one rank to a handler of
// the other, through the public API. Rank 0's kernel times a ping-pong with the device's clock, so the main
// threads only sleep.
#include "rank_hop.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <iostream>
#include <perch/mpi.hpp>
#include <perch/perch.hpp>
#include <stdexcept>
#include <thread>
#include <vector>

namespace bench {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Each hop adds one to every word. The first word is zero after the last hop.
using Message = std::array<std::uint32_t, 16>;

struct Start {
  Message message;
};

struct Result {
  Message message;
  std::uint64_t ticks;
  std::uint32_t is_done;
};

struct PingPong {
  using Accepts = perch::Messages<Message, Start, perch::Address<Message>>;
  PERCH_TRAITS(perch::Scope::Serial, perch::MaxSends{1}, perch::MaxBlockSize{256});
  Result* result;
  perch::Address<Message> other{};
  std::uint64_t started_at = 0;

  PERCH_DEVICE void operator()(perch::Context<PingPong>& ctx, Message message) const {
    for (std::uint32_t& word : message) ++word;
    if (message[0] != 0) {
      ctx.send(other, message);
      return;
    }
    result->ticks = ctx.ticks() - started_at;
    result->message = message;
    perch::AtomicRef<std::uint32_t, perch::MemoryScope::System>(result->is_done)
        .store(1, std::memory_order::release);
  }
  PERCH_DEVICE void operator()(perch::Context<PingPong>& ctx, const Start& start) {
    started_at = ctx.ticks();
    ctx.send(other, start.message);
  }
  PERCH_DEVICE void operator()(perch::Context<PingPong>& /*ctx*/, perch::Address<Message> to) { other = to; }
};

// Returns the message that has `hops` hops to go.
Message message_before(std::uint32_t hops) {
  Message message{};
  for (std::uint32_t word = 0; word < message.size(); ++word) message[word] = word * 0x9e37'79b9U - hops;
  return message;
}

// Returns the device's ticks for an even number of hops.
std::uint64_t time_hops(const perch::Kernel<PingPong>& kernel, Result& result, std::uint32_t hops) {
  result = {};
  kernel.send(Start{message_before(hops)});
  const Clock::time_point deadline = Clock::now() + 3s;
  while (std::atomic_ref(result.is_done).load() == 0) {
    if (Clock::now() > deadline) throw std::runtime_error("the kernels' ping-pong did not end");
    std::this_thread::sleep_for(1ms);
  }
  if (result.message != message_before(0)) throw std::runtime_error("the kernels' message came back changed");
  return result.ticks;
}

// Returns the microseconds for a hop in each run, sorted. A run grows until it lasts 20 ms, so the row takes
// about as long whether a hop takes microseconds or milliseconds.
std::vector<double> sample_hops(const perch::Device& device, const perch::Kernel<PingPong>& kernel,
                                Result& result) {
  const double ticks_per_us = 1e-6 * static_cast<double>(device.info().ticks_per_second);
  std::uint32_t hops = 8;
  const auto run = [&] { return static_cast<double>(time_hops(kernel, result, hops)) / ticks_per_us; };
  run();
  while (run() < 20'000) hops *= 2;
  std::vector<double> samples;
  for (const Clock::time_point end = Clock::now() + 2s; Clock::now() < end;) samples.push_back(run() / hops);
  std::ranges::sort(samples);
  return samples;
}

// MPI_Barrier would spin, and compete with the bridge's thread for MPI's locks.
void sleeping_barrier() {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  for (int is_done = 0; is_done == 0; std::this_thread::sleep_for(10ms))
    MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
}

// The other rows bind each rank to one core, but here the bridge's thread and the residency manager each need
// one. They inherit this thread's affinity.
void use_all_cores() {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  for (std::size_t core = 0; core < CPU_SETSIZE; ++core) CPU_SET(core, &cores);
  if (sched_setaffinity(0, sizeof cores, &cores) != 0)
    std::cerr << "this rank stays bound to its cores, which may slow rank_hop\n";
}

void run_row(const perch::Device& device, const perch::mpi::Bridge& bridge, std::string_view row,
             const perch::LaunchOptions& options, std::string_view settings) {
  perch::CoherentBuffer<Result> result(device, 1);
  const auto kernel = device.spawn(row, PingPong{result.data()}, options);
  sleeping_barrier();
  kernel.call(bridge.route<Message>(kernel, 1 - bridge.rank(), row));
  sleeping_barrier();
  if (bridge.rank() == 0) {
    const std::vector<double> samples = sample_hops(device, kernel, *result.data());
    std::cout << row << "  " << samples[samples.size() / 2] << " us one way, from " << samples.front()
              << " to " << samples.back() << " in " << samples.size() << " runs, with " << settings << " and "
              << std::min(perch::Device::count(), 2) << " device(s)\n"
              << std::flush;
  }
  sleeping_barrier();
  bridge.wait_idle();
}

}  // namespace

void run_rank_hop() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  use_all_cores();
  const perch::Device device(perch::Device::count() > 1 ? rank : 0);
  const perch::mpi::Bridge bridge(device, MPI_COMM_WORLD);
  const auto options = perch::LaunchOptions::single_block(32);
  run_row(device, bridge, "rank_hop", options, "persistent kernels");
  // Processes that share a GPU without MPS are time-sliced. A kernel that leaves at once ends its slice
  // early.
  run_row(device, bridge, "rank_hop_event_driven",
          options.with_mode(perch::KernelMode::EventDriven).with_idle_timeout(0ns),
          "event-driven kernels, an idle_timeout of 0");
}

}  // namespace bench
