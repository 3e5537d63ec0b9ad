// Random sequences of calls, from the run's seed, checked against what a plain queue would do.
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <random>

#include "support.hpp"

namespace conformance {
namespace {

// One thread's kernel, and a model that says what each call on it must give.
class Walk {
 public:
  explicit Walk(unsigned thread) : random_(seed() * 8 + thread), name_("walk " + std::to_string(thread)) {
    respawn({});
  }

  void step() {
    constexpr std::array steps{&Walk::send,     &Walk::send,       &Walk::send_batch,
                               &Walk::receive,  &Walk::receive,    &Walk::call,
                               &Walk::activate, &Walk::deactivate, &Walk::free_memory};
    random_() % 40 == 0 ? terminate() : (this->*steps.at(random_() % steps.size()))();
  }

 private:
  struct Sent {
    std::uint32_t value, turn;
  };

  // How many more messages there is surely room for, and how many there may be.
  [[nodiscard]] std::size_t least_room() const {
    return std::min(options_.output_queue_capacity - owed_.size(),
                    options_.input_queue_capacity -
                        std::min<std::size_t>(turns_ - handled_, options_.input_queue_capacity));
  }
  [[nodiscard]] std::size_t most_room() const {
    return is_active_ ? options_.output_queue_capacity - owed_.size() : least_room();
  }
  [[nodiscard]] std::uint32_t any_value() {
    return static_cast<std::uint32_t>(random_() % 8 == 0 ? fail_with + random_() % 100 : random_() % 1000);
  }

  void accept(std::uint32_t value) {
    owed_.push_back({value, turns_++});
    values_.push_back(value);
  }
  void expect_reply(const perch::Result<Stamp>& reply, Sent sent) {
    handled_ = std::max(handled_, sent.turn + 1);
    ASSERT_EQ(reply.status(), sent.value >= fail_with ? Status::HandlerFailed : Status::Ok);
    if (reply)
      EXPECT_EQ(reply.value(), (Stamp{sent.value, first_turn_ + sent.turn, 0}));
    else
      EXPECT_EQ(reply.handler_code(), sent.value - fail_with);
  }

  void send() {
    const std::uint32_t value = any_value();
    const Status status = kernel_->try_send(value);
    if (status == Status::Ok) {
      EXPECT_GT(most_room(), 0U);
      return accept(value);
    }
    EXPECT_EQ(least_room(), 0U);
    EXPECT_TRUE(status == Status::InputFull
                    ? turns_ - handled_ >= options_.input_queue_capacity
                    : status == Status::OutputFull && owed_.size() == options_.output_queue_capacity)
        << status;
  }

  void send_batch() {
    std::vector<std::uint32_t> batch(random_() % 7);
    for (std::uint32_t& value : batch) value = any_value();
    const perch::Progress progress = kernel_->try_send_batch(batch);
    EXPECT_GE(progress.count, std::min(batch.size(), least_room()));
    EXPECT_LE(progress.count, most_room());
    EXPECT_EQ(progress.status == Status::Ok, progress.count == batch.size());
    for (const std::uint32_t value : std::span(batch).first(progress.count)) accept(value);
  }

  void receive() {
    if (owed_.empty() || (!is_active_ && owed_.front().turn >= handled_)) {
      EXPECT_FALSE(kernel_->try_receive());
      return;
    }
    expect_reply(is_active_ ? kernel_->receive_for(ample) : kernel_->try_receive(), owed_.front());
    owed_.pop_front();
  }

  void call() {
    if (!is_active_) return;
    values_.push_back(any_value());
    expect_reply(random_() % 2 == 0 ? kernel_->call_for(values_.back(), ample)
                                    : kernel_->call_async(values_.back()).get_for(ample),
                 {values_.back(), turns_++});
  }

  void activate() {
    kernel_->activate();
    is_active_ = true;
    EXPECT_EQ(kernel_->state(), KernelState::Active);
  }

  void deactivate() {
    kernel_->deactivate(ample);
    settle();
  }

  void free_memory() { const perch::DeviceBuffer<int> freed(perch::Device(), 1 + random_() % 100); }

  // Off the card, the kernel's count and its state say how far it got.
  void settle() {
    const perch::Metrics metrics = kernel_->metrics();
    EXPECT_EQ(metrics.sent, turns_);
    EXPECT_GE(metrics.handled, handled_);
    EXPECT_LE(metrics.handled, is_active_ ? turns_ : handled_);
    handled_ = static_cast<std::uint32_t>(metrics.handled);
    is_active_ = false;
    EXPECT_EQ(kernel_->read_state().turn, first_turn_ + handled_);
  }

  void terminate() {
    const perch::Stop stop = random_() % 2 == 0 ? perch::Stop::Now : perch::Stop::AfterQueued;
    std::vector<std::uint32_t> left;
    for (const auto& each : kernel_->terminate(stop, ample)) left.push_back(each.message);
    if (stop == perch::Stop::AfterQueued) handled_ = turns_;
    settle();
    EXPECT_EQ(left, std::vector(values_.begin() + handled_, values_.end()));
    EXPECT_EQ(kernel_->try_send(0U), Status::Terminated);
    while (!owed_.empty() && owed_.front().turn < handled_) receive();
    EXPECT_FALSE(kernel_->try_receive());
    respawn(kernel_->read_state());
  }

  void respawn(const Stamper& state) {
    is_active_ = random_() % 2 == 0;
    options_ = LaunchOptions::single_block(1 + random_() % 40)
                   .with_input_queue_capacity(1 + random_() % 9)
                   .with_output_queue_capacity(1 + random_() % 9)
                   .with_mode(random_() % 2 == 0 ? KernelMode::Persistent : KernelMode::EventDriven)
                   .with_lease(1ns + 1us * (random_() % 3 * 500));
    options_.auto_activate = is_active_;
    kernel_ = std::make_unique<perch::Kernel<Stamper>>(perch::Device().spawn(name_, state, options_));
    first_turn_ = state.turn;
    turns_ = handled_ = 0;
    owed_.clear();
    values_.clear();
  }

  std::mt19937 random_;
  std::string name_;
  LaunchOptions options_;
  std::unique_ptr<perch::Kernel<Stamper>> kernel_;
  bool is_active_ = false;
  std::uint32_t first_turn_ = 0;
  std::uint32_t turns_ = 0;    // Messages accepted,
  std::uint32_t handled_ = 0;  // and those known to be handled. Off the card, that is all that are.
  std::deque<Sent> owed_;
  std::vector<std::uint32_t> values_;  // By turn.
};

CASE(Model, EachThreadsKernelDoesWhatAQueueWould, "MSG-15 LIF-1 LIF-3 LIF-4") {
  in_parallel(3, [](unsigned thread) {
    Walk walk(thread);
    for (std::uint32_t step = 0; step < rounds(600, 3000) && !HasFailure(); ++step) {
      SCOPED_TRACE(testing::Message() << "thread " << thread << ", step " << step);
      walk.step();
    }
  });
}

// What the threads that share a kernel saw. Thread t sends the values t, t + threads, and so on.
class History {
 public:
  static constexpr unsigned threads = 4;

  explicit History(const perch::Kernel<Stamper>& kernel) : kernel_(kernel) {}

  // Until the kernel refuses it.
  void act(unsigned thread, std::mt19937 random, std::uint32_t steps) {
    std::vector<perch::Future<Stamp>> futures;
    try {
      for (std::uint32_t value = thread; steps-- > 0; value += threads) step(random, value, futures);
      kernel_.terminate(random() % 2 == 0 ? perch::Stop::Now : perch::Stop::AfterQueued, ample)
          .swap(handed_back_.at(thread));
    } catch (const perch::Error& error) {
      EXPECT_EQ(error.code(), Status::Terminated) << error.what();
    }
    for (perch::Future<Stamp>& future : futures) note(future.get_for(ample));
  }

  // Some order of all the messages must explain every reply.
  void expect_to_be_a_queues() {
    while (note(kernel_.try_receive())) {
    }
    std::vector<std::uint32_t> seen;
    for (const auto& some : handed_back_) {
      for (const auto& each : some) seen.push_back(each.message);
    }
    std::ranges::sort(stamps_, {}, [](Stamp stamp) { return std::pair(stamp.block, stamp.turn); });
    std::map<std::uint32_t, std::uint32_t> turns;
    std::map<std::pair<std::uint32_t, std::uint32_t>, std::uint32_t> latest;
    for (const auto [value, turn, block] : stamps_) {
      seen.push_back(value);
      ASSERT_EQ(turn, turns[block]++);
      const std::uint32_t before = std::exchange(latest[{block, value % threads}], value);
      ASSERT_LE(before, value) << "one thread's messages to block " << block << " changed places";
    }
    std::ranges::sort(seen);
    std::ranges::sort(accepted_);
    EXPECT_EQ(seen, accepted_);
  }

 private:
  void step(std::mt19937& random, std::uint32_t value, std::vector<perch::Future<Stamp>>& futures) {
    const auto choice = random() % 16;
    const perch::Port<Stamper> block = kernel_.block(random() % 2);
    const perch::Port<Stamper>& any = kernel_;
    const perch::Port<Stamper>& port = random() % 2 == 0 ? block : any;
    if (choice < 6) {
      if ((choice < 4 ? port.try_send(value) : port.send_for(value, 100us)) == Status::Ok) accept(value);
    } else if (choice < 11) {
      note(choice < 10 ? port.try_receive() : port.receive_for(100us));
    } else if (choice < 14 && futures.size() < 2) {
      kernel_.activate();
      futures.push_back(port.call_async(value));
      accept(value);
    } else if (choice < 15) {
      kernel_.activate();
      if (!futures.empty()) note(futures.back().get_for(100us));
      if (!futures.empty() && !futures.back().valid()) futures.pop_back();
    } else {
      kernel_.deactivate(ample);
      kernel_.activate();
    }
  }

  void accept(std::uint32_t value) {
    const std::scoped_lock lock(mutex_);
    accepted_.push_back(value);
  }
  bool note(const perch::Result<Stamp>& reply) {
    const std::scoped_lock lock(mutex_);
    if (reply) stamps_.push_back(reply.value());
    return static_cast<bool>(reply);
  }

  const perch::Kernel<Stamper>& kernel_;
  std::mutex mutex_;
  std::vector<std::uint32_t> accepted_;
  std::vector<Stamp> stamps_;
  std::array<std::vector<perch::Unhandled<std::uint32_t>>, threads> handed_back_;
};

CASE(Model, ThreadsThatShareAKernelSeeOneQueue, "MSG-15 MSG-1 MSG-2 LIF-3") {
  std::mt19937 random(seed());
  for (std::uint32_t round = 0; round < rounds(10, 60) && !HasFailure(); ++round) {
    // Each thread's calls have a place, so that none waits for another's.
    const LaunchOptions options =
        LaunchOptions::multi_block(2, 8)
            .with_input_queue_capacity(1 + random() % 9)
            .with_output_queue_capacity(std::size_t{2} * History::threads + random() % 9)
            .with_lease(1ns + 1us * (random() % 3 * 500));
    const auto kernel = spawn_stamper(options);
    History history(kernel);
    in_parallel(History::threads, [&, first = random()](unsigned thread) {
      history.act(thread, std::mt19937(first + thread), 200);
    });
    history.expect_to_be_a_queues();
  }
}

}  // namespace
}  // namespace conformance
