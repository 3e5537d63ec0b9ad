// A model-based case for ServerCalls. It races cancellations and deadlines against completion, termination
// and the end of a lease, in an order that is derived from the seed. Afterwards it checks that the caller and
// the handlers tell the same story about every call.
#include <random>

#include "server_call_support.hpp"

namespace conformance {
namespace {

template <class Handler>
class CallRace {
 public:
  static constexpr std::uint32_t max_calls = 48;

  explicit CallRace(std::uint32_t from_seed)
      : random_(from_seed), kernel_(held_.spawn<Handler>(any_options())) {
    if (random_() % 2 == 0) static_cast<void>(queue_.fd());
  }

  void run() {
    while (stories_.size() < max_calls) {
      const auto choice = random_() % 16;
      if (choice < 3 || stories_.empty())
        start();
      else if (choice < 10)
        act(recent_call());
      else if (choice < 12)
        cancel(recent_call());
      else
        collect(queue_.next_for(1us * (random_() % 3 * 100)));
    }
    const perch::Stop stop = random_() % 2 == 0 ? perch::Stop::Now : perch::Stop::AfterQueued;
    std::future<void> terminating =
        std::async(std::launch::async, [&] { kernel_.terminate(stop, long_timeout); });
    for (int more = 0; more < 4; ++more) cancel(recent_call());
    terminating.get();
    while (queue_.size() > 0) ASSERT_TRUE(collect(queue_.next_for(long_timeout)));
    for (std::uint32_t id = 0; id < max_calls; ++id) check(id);
  }

 private:
  struct Step {
    Act act;
    Status status = Status::NoReply;
  };
  struct Story {
    bool is_stream = false;
    bool has_deadline = false;
    bool was_cancelled = false;
    std::vector<Step> steps{};  // These are what the handlers were told to do, and what they found.
    std::vector<Quad> values{};
    std::vector<perch::Progress> ends{};
  };

  // A completion's tag is its call's id in the low half. For an Act, the high half numbers the step from 1.
  static constexpr std::uint32_t step_shift = 32;

  [[nodiscard]] LaunchOptions any_options() {
    return LaunchOptions::single_block(1 + random_() % 40)
        .with_input_queue_capacity(1 + random_() % 9)
        .with_output_queue_capacity(max_calls)
        .with_reply_stream_capacity(std::size_t{1} << random_() % 2)
        .with_mode(random_() % 2 == 0 ? KernelMode::Persistent : KernelMode::EventDriven)
        .with_lease(1ns + 1us * (random_() % 3 * 500));
  }
  [[nodiscard]] std::uint32_t recent_call() {
    return static_cast<std::uint32_t>(stories_.size() - 1 -
                                      random_() % std::min<std::size_t>(stories_.size(), 3));
  }

  void start() {
    using Clock = std::chrono::steady_clock;
    const auto id = static_cast<std::uint32_t>(stories_.size());
    const Story& story = stories_.emplace_back(Story{random_() % 2 == 0, random_() % 3 == 0});
    const Clock::time_point deadline = story.has_deadline
                                           ? Clock::now() + 1us * static_cast<int>(random_() % 1000)
                                           : Clock::time_point::max();
    if (story.is_stream)
      queue_.add(kernel_.call_async(Subscribe{id}, deadline), id);
    else
      queue_.add(kernel_.call_async(Inquiry{id}, deadline), id);
  }

  void act(std::uint32_t id) {
    constexpr std::array on_inquiry{Do::Complete, Do::Complete, Do::Fail, Do::Ask, Do::Ask};
    constexpr std::array on_stream{Do::Emit, Do::Emit, Do::Emit, Do::EndStream, Do::FailStream};
    Story& story = stories_[id];
    const Act act{(story.is_stream ? on_stream : on_inquiry).at(random_() % on_inquiry.size()), id,
                  static_cast<std::uint32_t>(random_())};
    perch::Result<perch::Future<Status>> started = kernel_.try_call_async(act);
    if (!started) return;
    story.steps.push_back({act});
    queue_.add(std::move(started).value(), story.steps.size() << step_shift | id);
  }

  void cancel(std::uint32_t id) {
    stories_[id].was_cancelled = true;
    EXPECT_EQ(queue_.cancel(id), stories_[id].ends.empty() ? 1U : 0U);
  }

  bool collect(const std::optional<perch::Completion>& done) {
    if (!done) return false;
    Story& story = stories_.at(static_cast<std::uint32_t>(done->tag()));
    if (const std::size_t step = done->tag() >> step_shift; step > 0) {
      if (done->status() == Status::Ok) story.steps.at(step - 1).status = done->value<Status>();
      return true;
    }
    if (done->status() == Status::Ok) story.values.push_back(done->value<Quad>());
    if (done->is_last()) story.ends.push_back({done->status(), done->handler_code()});
    return true;
  }

  // Returns how the call has ended according to this step, or nothing if the step did not end it.
  static std::optional<perch::Progress> end_by(const Step& step) {
    const auto [act, status] = step;
    if (status == Status::NoReply || status == Status::InvalidState || status == Status::OutputFull)
      return {};
    if (status != Status::Ok) return perch::Progress{status};
    if (act.kind == Do::Ask || act.kind == Do::Emit) return {};
    if (act.kind == Do::Fail || act.kind == Do::FailStream)
      return perch::Progress{Status::HandlerFailed, act.value};
    return perch::Progress{act.kind == Do::Complete ? Status::Ok : Status::EndOfStream};
  }

  void check(std::uint32_t id) {
    SCOPED_TRACE(testing::Message() << "call " << id);
    const Story& story = stories_[id];
    ASSERT_EQ(story.ends.size(), 1U);
    const perch::Progress end = story.ends[0];
    std::vector<Quad> written;
    int ends_on_device = 0;
    for (const Step& step : story.steps) {
      if (step.status == Status::Ok && (step.act.kind == Do::Emit || step.act.kind == Do::Complete))
        written.push_back(Quad::of(step.act.value));
      if (const std::optional<perch::Progress> seen = end_by(step)) {
        ++ends_on_device;
        EXPECT_EQ(seen->status, end.status);
        EXPECT_EQ(seen->handler_code, end.handler_code);
      }
    }
    const bool was_stopped = (end.status == Status::Cancelled && story.was_cancelled) ||
                             (end.status == Status::DeadlineExceeded && story.has_deadline);
    EXPECT_TRUE(ends_on_device == 1 ||
                (ends_on_device == 0 && (was_stopped || end.status == Status::Terminated)))
        << ends_on_device << " handlers ended it, and the caller got " << end.status;
    if (was_stopped) written.resize(std::min(written.size(), story.values.size()));
    EXPECT_EQ(story.values, written);
  }

  std::mt19937 random_;
  HeldCalls held_{max_calls};
  perch::Kernel<Handler> kernel_;
  perch::CompletionQueue queue_;
  std::vector<Story> stories_;
};

CASE(Model, CallerAndHandlersAgreeOnHowEachCallEnds, "SRV-10 SRV-2 SRV-3") {
  std::mt19937 random(seed());
  for (std::uint32_t round = 0; round < rounds(10, 100) && !HasFailure(); ++round) {
    SCOPED_TRACE(testing::Message() << "round " << round);
    CallRace<SerialHolder>(static_cast<std::uint32_t>(random())).run();
    CallRace<ForwardingHolder>(static_cast<std::uint32_t>(random())).run();
  }
}

}  // namespace
}  // namespace conformance
