// A small library with a C interface, which train.py loads into a PyTorch process.
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <iostream>
#include <optional>
#include <perch/perch.hpp>
#include <perch/sharing.hpp>
#include <span>
#include <stdexcept>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

struct Echo {
  using Accepts = perch::Messages<std::uint64_t>;
  PERCH_TRAITS(perch::Ordering::MessageOnly);

  PERCH_DEVICE std::uint64_t operator()(perch::Context<Echo>& /*ctx*/, std::uint64_t value) const {
    return ~value;
  }
};

struct Tensor {
  const float* data;
  std::size_t count;
};

struct TensorSum {
  using Accepts = perch::Messages<Tensor>;

  PERCH_DEVICE double operator()(perch::Context<TensorSum>& ctx, Tensor tensor) const {
    double sum = 0;
    for (std::size_t at = ctx.rank(); at < tensor.count; at += ctx.size()) sum += double{tensor.data[at]};
    return ctx.block_reduce(sum, std::plus<>());
  }
};

class Service {
 public:
  Service() = default;
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service() { is_stopping_ = true; }

  // PyTorch's stream may still be writing the tensor.
  [[nodiscard]] double sum(Tensor tensor, perch::NativeStream stream) const {
    tensor_sum_.hold_until(perch::Stream::borrow(device_, stream).record());
    return tensor_sum_.call(tensor);
  }

  [[nodiscard]] std::vector<double> stop_calling() {
    is_stopping_ = true;
    return caller_.get();
  }

 private:
  // Each call is timed from when it was due, so a slow call also counts against the calls that it delays.
  [[nodiscard]] std::vector<double> keep_calling() const {
    std::vector<double> microseconds;
    for (Clock::time_point due = Clock::now(); !is_stopping_; due += std::chrono::microseconds(100)) {
      while (Clock::now() < due) {
      }
      const std::uint64_t value = microseconds.size();
      if (echo_.call(value) != ~value) throw std::runtime_error("a call got a wrong answer");
      microseconds.push_back(std::chrono::duration<double, std::micro>(Clock::now() - due).count());
    }
    return microseconds;
  }

  perch::Device device_;
  perch::Kernel<Echo> echo_ = device_.spawn("echo", Echo{}, perch::LaunchOptions::single_block(32));
  // `hold_until` delays all of a kernel's later messages, so the sums have a kernel of their own.
  perch::Kernel<TensorSum> tensor_sum_ = device_.spawn(
      "sum", TensorSum{}, perch::LaunchOptions::single_block(256).with_mode(perch::KernelMode::EventDriven));
  std::atomic<bool> is_stopping_ = false;
  std::future<std::vector<double>> caller_ = std::async(std::launch::async, &Service::keep_calling, this);
};

std::optional<Service> service;
std::vector<double> latencies;

// No exception may reach Python.
template <class Action>
bool succeeds(const Action& action) noexcept try {
  action();
  return true;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return false;
}

Service& running() {
  if (!service) throw std::logic_error("the service has not been started");
  return *service;
}

}  // namespace

extern "C" {

// Spawns the kernels, and a thread that calls one of them every 100 µs.
bool service_start() {
  return succeeds([] { service.emplace(); });
}

// Makes the kernels leave as soon as PyTorch frees, loads or synchronises. PyTorch's profiler needs this off.
bool service_leave_on_demand(bool on) {
  return succeeds([&] {
    if (const perch::LeaveOnDemandResult result = perch::set_leave_on_demand(on); result.is_on != on)
      throw std::runtime_error(result.refusal);
  });
}

// Keeps the kernels off the GPU from a call with true until a call with false.
bool service_yield(bool on) {
  return succeeds([&] {
    static std::optional<perch::YieldGuard> guard;
    guard.reset();
    if (on) guard.emplace(perch::Device());
  });
}

bool service_sum(const float* data, std::size_t count, perch::NativeStream stream, double* sum) {
  return succeeds([&] { *sum = running().sum({data, count}, stream); });
}

// Stops the service, and returns each call's latency. The array stays valid until the next stop.
bool service_stop(const double** microseconds, std::size_t* count) {
  return succeeds([&] {
    latencies = running().stop_calling();
    service.reset();
    *microseconds = latencies.data();
    *count = latencies.size();
  });
}
}
