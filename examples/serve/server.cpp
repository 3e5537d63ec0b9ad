// The host side of the token server: one thread, which waits only in epoll.
#include "server.hpp"

#include <sys/epoll.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "decoder.hpp"

namespace serve {
namespace {

using Clock = std::chrono::steady_clock;

// A real server would add its sockets to this too.
class Epoll {
 public:
  Epoll() : fd_(checked(epoll_create1(EPOLL_CLOEXEC))) {}
  Epoll(const Epoll&) = delete;
  Epoll& operator=(const Epoll&) = delete;
  ~Epoll() { close(fd_); }

  void watch(int fd) const {
    epoll_event event{EPOLLIN, {}};
    checked(epoll_ctl(fd_, EPOLL_CTL_ADD, fd, &event));
  }
  // A negative time has no limit.
  void wait(int milliseconds) const {
    epoll_event event{};
    if (epoll_wait(fd_, &event, 1, milliseconds) < 0 && errno != EINTR) checked(-1);
  }

 private:
  static int checked(int result) {
    if (result < 0) throw std::system_error(errno, std::generic_category(), "epoll");
    return result;
  }

  int fd_;
};

// Every seventh request is cancelled after its second token, and every fifth has a deadline.
std::vector<Record> plan_requests(const Load& load) {
  std::mt19937 random(load.seed);
  std::vector<Record> records;
  for (std::uint32_t index = 0; index < load.requests; ++index) {
    records.push_back({static_cast<std::uint32_t>(random()), static_cast<std::uint32_t>(4 + random() % 29),
                       index % 7 == 6, index % 5 == 4});
  }
  return records;
}

// A GPU gets a block on each multiprocessor. The reference is far slower with that many threads.
template <class Handler>
perch::LaunchOptions options_for(const perch::Device& device) {
  const auto options =
      perch::LaunchOptions::single_block(block_size).with_output_queue_capacity(max_requests);
  if (perch::backend_name() == "kokkos")
    return options.with_grid_size(2).with_block_size(std::size_t{2} * max_sequences);
  return options.with_grid_size(
      std::min<std::size_t>(device.info().multiprocessors, device.max_grid_size<Handler>(options)));
}

template <class Handler>
class EventLoop {
 public:
  EventLoop(const perch::Kernel<Handler>& kernel, std::span<Record> records, Weights second_weights)
      : kernel_(kernel), records_(records), second_weights_(second_weights) {
    epoll_.watch(queue_.fd());
  }

  void run(std::uint32_t in_flight) {
    while (ended_ < records_.size() || queue_.size() > 0) {
      bool has_room = true;
      while (has_room && started_ < records_.size() && started_ - ended_ < in_flight) has_room = start_next();
      // The kernel can make room by dropping a cancelled request, which gives no completion.
      epoll_.wait(has_room ? -1 : 1);
      while (const std::optional<perch::Completion> done = queue_.try_next()) handle(*done);
    }
  }

 private:
  // A request's tag is its index.
  static constexpr std::uint64_t swap_tag = ~std::uint64_t{0};

  static bool is_full(perch::Status status) {
    return status == perch::Status::InputFull || status == perch::Status::OutputFull;
  }

  // Returns false if the kernel has no room.
  bool start_next() {
    if (started_ == records_.size() / 2 && !has_sent_weights_) {
      auto swap = kernel_.try_call_async(second_weights_);
      if (is_full(swap.status())) return false;
      queue_.add(std::move(swap).value(), swap_tag);
      has_sent_weights_ = true;
    }
    Record& record = records_[started_];
    if (record.made_at == Clock::time_point()) record.made_at = Clock::now();
    record.min_version = version_;
    // The deadlines run from 0.1 to 100 ms, so that some pass and some do not on any device.
    const Clock::time_point deadline = record.has_deadline
                                           ? record.made_at + std::chrono::microseconds(100 << started_ % 11)
                                           : Clock::time_point::max();
    auto stream = kernel_.try_call_async(Prompt{record.prompt, record.length}, deadline);
    if (is_full(stream.status())) return false;
    queue_.add(std::move(stream).value(), started_++);
    return true;
  }

  void handle(const perch::Completion& done) {
    if (done.tag() == swap_tag) {
      if (done.status() != perch::Status::Ok)
        throw perch::Error(done.status(), "the weights were not swapped");
      version_ = second_weights_.version;
      return;
    }
    Record& record = records_[done.tag()];
    if (done.is_last()) {
      record.end = done.status();
      ++ended_;
      return;
    }
    const auto token = done.value<Token>();
    record.tokens.push_back({token.value, token.version, Clock::now()});
    if (record.will_cancel && record.tokens.size() == 2) queue_.cancel(done.tag());
  }

  const perch::Kernel<Handler>& kernel_;
  std::span<Record> records_;
  Weights second_weights_;
  perch::CompletionQueue queue_;
  Epoll epoll_;
  std::size_t started_ = 0;
  std::size_t ended_ = 0;
  bool has_sent_weights_ = false;
  std::uint32_t version_ = 0;
};

template <perch::Tracing Traces>
Run run_with(const perch::Device& device, const Load& load) {
  Run run{{make_weights(load.seed), make_weights(~load.seed)}, plan_requests(load)};
  perch::DeviceBuffer<std::uint32_t> first(device, weight_count);
  perch::DeviceBuffer<std::uint32_t> second(device, weight_count);
  perch::Stream stream(device);
  stream.copy(run.weights[0], first);
  stream.copy(run.weights[1], second);
  stream.synchronize();

  const auto kernel =
      device.spawn("decoder", Decoder<Traces>{{first.data(), 0}}, options_for<Decoder<Traces>>(device));
  // The first launch loads the kernel, which no request should wait for.
  kernel.call(Weights{first.data(), 0});
  EventLoop(kernel, run.records, {second.data(), 1}).run(load.in_flight);
  kernel.terminate();
  if constexpr (Traces == perch::Tracing::On) {
    run.trace = device.trace();
    run.metrics = kernel.trace_metrics();
  }
  return run;
}

}  // namespace

Run run(const perch::Device& device, const Load& load) {
  return load.is_traced ? run_with<perch::Tracing::On>(device, load)
                        : run_with<perch::Tracing::Off>(device, load);
}

}  // namespace serve
