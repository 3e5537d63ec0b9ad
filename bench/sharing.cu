// The rows foreign_sync, foreign_chain and foreign_chain_guarded measure what a resident kernel costs other
// code, and cold_call measures what it costs to leave the GPU to that code while idle.
#include <atomic>
#include <cstdint>
#include <future>
#include <optional>
#include <perch/perch.hpp>
#include <perch/sharing.hpp>
#include <vector>

#include "harness.hpp"
#include "raw.cuh"

namespace {

using namespace std::chrono_literals;
using bench::Clock;
using bench::Samples;
using perch::LaunchOptions;

struct Complement {
  using Accepts = perch::Messages<std::uint32_t>;

  PERCH_DEVICE std::uint32_t operator()(perch::Context<Complement>& /*ctx*/, std::uint32_t value) const {
    return ~value;
  }
};

// Calls a kernel from another thread for as long as this object lives.
class Caller {
 public:
  explicit Caller(const perch::Kernel<Complement>& kernel)
      : calling_(std::async(std::launch::async, [this, &kernel] {
          for (std::uint32_t value = 0; !is_stopping_; calls_ = ++value)
            bench::require(kernel.call(value) == ~value, "a call gave a wrong answer");
        })) {}
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;
  ~Caller() { is_stopping_ = true; }

  // Waits for a call that starts after now, so the kernel is resident. Throws if any call has failed.
  void await_reply() {
    for (const std::uint32_t later = calls_ + 2; calls_ < later;) {
      if (calling_.wait_for(0s) == std::future_status::ready) calling_.get();
    }
  }

 private:
  std::atomic<bool> is_stopping_ = false;
  std::atomic<std::uint32_t> calls_ = 0;
  std::future<void> calling_;
};

class ScopedLeaveOnDemand {
 public:
  ScopedLeaveOnDemand() {
    const perch::LeaveOnDemandResult result = perch::set_leave_on_demand(true);
    bench::require(result.is_on, result.refusal.c_str());
  }
  ScopedLeaveOnDemand(const ScopedLeaveOnDemand&) = delete;
  ScopedLeaveOnDemand& operator=(const ScopedLeaveOnDemand&) = delete;
  ~ScopedLeaveOnDemand() { perch::set_leave_on_demand(false); }
};

// Both sides pause for 0.3 to 0.8 ms after each synchronisation.
bench::Figures foreign_sync() {
  const auto kernel = perch::Device().spawn("complement", Complement{});
  Caller caller(kernel);
  const auto synchronise = [&](Samples& samples) {
    for (int call = 0; call < 50; ++call) {
      caller.await_reply();
      bench::spin_until(Clock::now() + 1us * (300 + call * 37 % 500));
      samples.push_back(bench::microseconds_of([] { raw::check(cudaDeviceSynchronize()); }));
    }
    caller.await_reply();
  };
  const auto on_demand = [&](Samples& samples) {
    const ScopedLeaveOnDemand leaving;
    synchronise(samples);
  };
  return bench::interleave(3s, on_demand, synchronise).at(0.5);
}

__device__ std::uint64_t nanoseconds_now() {
  std::uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// Runs for 20 µs, and advances its block's count if the previous kernel of the chain has.
__global__ void chain_link(std::uint32_t* counts, std::uint32_t link) {
  for (const std::uint64_t end = nanoseconds_now() + 20'000; nanoseconds_now() < end;) {
  }
  if (threadIdx.x == 0 && counts[blockIdx.x] == link) counts[blockIdx.x] = link + 1;
}

// Twenty dependent kernels, each with a block for each SM that takes all of its shared memory.
class Chain {
 public:
  Chain() {
    raw::check(cudaFuncSetAttribute(chain_link, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    static_cast<int>(shared_bytes_)));
  }

  void run() {
    for (std::uint32_t link = 0; link < links; ++link)
      chain_link<<<blocks_, 256, shared_bytes_, stream_.get()>>>(counts_.data(), launched_++);
    raw::check(cudaGetLastError());
    raw::check(cudaStreamSynchronize(stream_.get()));
  }

  void check() {
    std::vector<std::uint32_t> counts(blocks_);
    raw::check(cudaMemcpyAsync(counts.data(), counts_.data(), blocks_ * sizeof(std::uint32_t),
                               cudaMemcpyDefault, stream_.get()));
    raw::check(cudaStreamSynchronize(stream_.get()));
    bench::require(counts == std::vector(blocks_, launched_), "the chain's kernels did not all run in order");
  }

 private:
  static constexpr std::uint32_t links = 20;

  perch::Device device_;
  std::uint32_t blocks_ = device_.info().multiprocessors;
  std::size_t shared_bytes_ = device_.limits().max_shared_memory_per_block;
  raw::Stream stream_ = raw::make_stream();
  perch::DeviceBuffer<std::uint32_t> counts_{device_, blocks_};
  std::uint32_t launched_ = 0;
};

// Before each chain the leases have time to grow back, and the chains start at all phases of a lease.
bench::Figures time_chain(bool is_guarded) {
  const perch::Device device;
  const auto kernel =
      device.spawn("complement", Complement{},
                   LaunchOptions{}.with_grid_size(device.info().multiprocessors).without_auto_activate());
  Chain chain;
  std::uint32_t round = 0;
  const auto time = [&](Samples& samples, bool with_guard) {
    bench::spin_until(Clock::now() + 30ms + 1us * (round * 1237 % 5000));
    samples.push_back(bench::microseconds_of([&] {
      std::optional<perch::YieldGuard> guard;
      if (with_guard) guard.emplace(device);
      chain.run();
    }));
    chain.check();
  };
  const auto beside = [&](Samples& samples) {
    const bench::ScopedActivation active(kernel);
    ++round;
    time(samples, is_guarded);
    bench::require(kernel.call(round) == ~round, "a call gave a wrong answer");
  };
  return bench::interleave(4s, beside, [&](Samples& samples) { time(samples, false); }).at(0.5);
}

bench::Figures foreign_chain() {
  bench::Figures figures = time_chain(false);
  figures["alone"] = figures.at("baseline");
  figures["baseline"] += bench::microseconds(LaunchOptions{}.lease);
  return figures;
}

__global__ void complement_word(raw::Counter* out, std::uint32_t value) {
  out->on_device().store(~value, cuda::memory_order_relaxed);
}

bench::Figures cold_call() {
  const auto kernel = perch::Device().spawn("complement", Complement{},
                                            LaunchOptions{}.with_mode(perch::KernelMode::EventDriven));
  const raw::Stream stream = raw::make_stream();
  const raw::Mapped<raw::Counter> out = raw::make_mapped<raw::Counter>(1);
  std::uint32_t value = 0;
  const auto time = [&](Samples& samples, const auto& exchange) {
    for (int call = 0; call < 50; ++call) {
      ++value;
      bench::spin_until(Clock::now() + 2ms);
      samples.push_back(bench::microseconds_of(exchange));
    }
  };
  const auto call = [&] { bench::require(kernel.call(value) == ~value, "a call gave a wrong answer"); };
  const auto launch = [&] {
    complement_word<<<1, 1, 0, stream.get()>>>(out.get(), value);
    out[0].wait_for(~value);
  };
  const bench::Comparison samples = bench::interleave(
      3s, [&](Samples& into) { time(into, call); }, [&](Samples& into) { time(into, launch); });
  raw::check(cudaStreamSynchronize(stream.get()));
  bench::require(kernel.metrics().leases >= samples.perch.size() * 9 / 10,
                 "the kernel did not leave between calls");
  return samples.at(0.5);
}

// HIP cannot leave on demand, so that row exists only on the CUDA backend.
const bool registered =
    (perch::backend_name() != "cuda" ||
     bench::add_row("foreign_sync", "us", bench::at_most(0.01), foreign_sync)) &&
    bench::add_row("foreign_chain", "us", bench::at_most(2.5), foreign_chain) &&
    bench::add_row("foreign_chain_guarded", "us", bench::at_most(1.3), [] { return time_chain(true); }) &&
    bench::add_row("cold_call", "us", bench::at_most(2.0), cold_call);

}  // namespace
