// A small library with a C interface, which train.py loads into a PyTorch process.
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <iostream>
#include <optional>
#include <perch/perch.hpp>
#include <span>
#include <stdexcept>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

struct Echo {
  using Accepts = perch::Messages<std::uint64_t>;
  static constexpr auto ordering = perch::Ordering::MessageOnly;

  PERCH_DEVICE std::uint64_t operator()(perch::Context<Echo>& /*ctx*/, std::uint64_t value) const {
    return ~value;
  }
};

struct Tensor {
  const float* data;
  std::size_t count;
};

struct Summer {
  using Accepts = perch::Messages<Tensor>;

  PERCH_DEVICE double operator()(perch::Context<Summer>& ctx, Tensor tensor) const {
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
  ~Service() { is_over_ = true; }

  // PyTorch's stream may still be writing the tensor.
  [[nodiscard]] double sum(Tensor tensor, perch::NativeStream stream) const {
    summer_.hold_until(perch::Stream::borrow(device_, stream).record());
    return summer_.call(tensor);
  }

  [[nodiscard]] std::vector<double> stop_calling() {
    is_over_ = true;
    return caller_.get();
  }

 private:
  // Each call is timed from when it was due, so one that is held up counts against all that it delays.
  [[nodiscard]] std::vector<double> keep_calling() const {
    std::vector<double> microseconds;
    for (Clock::time_point due = Clock::now(); !is_over_; due += std::chrono::microseconds(100)) {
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
  // A hold keeps back all of a kernel's later messages, so the sums have a kernel of their own.
  perch::Kernel<Summer> summer_ = device_.spawn(
      "sum", Summer{}, perch::LaunchOptions::single_block(256).with_mode(perch::KernelMode::EventDriven));
  std::atomic<bool> is_over_ = false;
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

bool service_sum(const float* data, std::size_t count, perch::NativeStream stream, double* sum) {
  return succeeds([&] { *sum = running().sum({data, count}, stream); });
}

// Lends out the microseconds that each call took, until the next stop.
bool service_stop(const double** microseconds, std::size_t* count) {
  return succeeds([&] {
    latencies = running().stop_calling();
    service.reset();
    *microseconds = latencies.data();
    *count = latencies.size();
  });
}
}
