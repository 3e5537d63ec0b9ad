// Cases for starting calls without waiting, completion queues, wait policies, the log sink, the list of
// kernels and the device's clock.
#include <poll.h>

#include <coroutine>

#include "k2k_support.hpp"

namespace conformance {
namespace {

using perch::CompletionQueue;
using perch::WaitPolicy;

bool becomes_readable(const CompletionQueue& queue, std::chrono::milliseconds within) {
  pollfd watched{queue.fd(), POLLIN, 0};
  return poll(&watched, 1, static_cast<int>(within.count())) == 1;
}

CASE(Completion, AStartThatIsRefusedSaysWhyAndQueuesNothing, "CMP-1") {
  const auto kernel = spawn_sequencer(
      small_options.with_input_queue_capacity(1).with_output_queue_capacity(2).without_auto_activate());
  perch::Future<Response> first = kernel.try_call_async(10U).value();
  EXPECT_EQ(kernel.try_call_async(11U).status(), Status::InputFull);
  EXPECT_EQ(kernel.call_async_for(11U, 1ms).status(), Status::InputFull);
  kernel.activate();
  perch::Future<Response> second = kernel.call_async_for(12U, long_timeout).value();
  kernel.wait_idle();
  EXPECT_EQ(kernel.try_call_async(13U).status(), Status::OutputFull);
  EXPECT_EQ(first.get(), (Response{10, 0, 0}));
  EXPECT_EQ(second.get(), (Response{12, 1, 0}));
  kernel.terminate();
  EXPECT_EQ(kernel.try_call_async(14U).status(), Status::Terminated);
  EXPECT_EQ(kernel.metrics().sent, 2U);
}

CASE(Completion, ThousandsOfCallsToSeveralKernelsEachEndOnce, "CMP-2") {
  constexpr std::uint32_t calls = 3000;
  const LaunchOptions options = small_options.with_queue_capacity(calls).without_auto_activate();
  const std::array kernels{spawn_sequencer(options, "a"), spawn_sequencer(options, "b"),
                           spawn_sequencer(options, "never active")};
  const CompletionQueue queue;
  for (std::uint32_t tag = 0; tag < calls; ++tag)
    queue.add(kernels.at(tag % 3).try_call_async(tag % 5 == 0 ? fail_with + tag : tag).value(), tag);
  EXPECT_EQ(queue.size(), calls);
  EXPECT_FALSE(queue.try_next());
  EXPECT_FALSE(queue.next_for(1ms));
  kernels[0].activate();
  kernels[1].activate();
  kernels[2].terminate(perch::Stop::Now);

  std::vector<std::atomic<int>> seen(calls);
  in_parallel(2, [&](unsigned /*thread*/) {
    while (const std::optional<perch::Completion> done = queue.next()) {
      const auto tag = static_cast<std::uint32_t>(done->tag());
      ++seen.at(tag);
      EXPECT_TRUE(done->is_last());
      ASSERT_EQ(done->status(), tag % 3 == 2   ? Status::Terminated
                                : tag % 5 == 0 ? Status::HandlerFailed
                                               : Status::Ok);
      EXPECT_EQ(done->handler_code(), done->status() == Status::HandlerFailed ? tag : 0);
      if (done->status() != Status::Ok) continue;
      EXPECT_EQ(done->value<Response>(), (Response{tag, tag / 3, 0}));
    }
  });
  EXPECT_TRUE(std::ranges::all_of(seen, [](const std::atomic<int>& count) { return count == 1; }));
}

CASE(Completion, TheDescriptorFollowsCallsAndASubscription, "CMP-3 CMP-4") {
  constexpr std::uint32_t count = 40;
  const perch::Device device;
  const auto source = device.spawn("source", Source{}, small_options.without_auto_activate());
  const perch::Topic<SeqMessage> topic(device);
  topic.add_publisher(source);
  const CompletionQueue queue;
  queue.add(topic.subscribe_host(4), 1);
  queue.add(source.call_async(Emit{topic.address(), count}), 2);
  EXPECT_FALSE(becomes_readable(queue, 5ms));
  source.activate();

  std::uint32_t next = 0;
  while (next < count || queue.size() > 1) {
    ASSERT_TRUE(becomes_readable(queue, long_timeout));
    while (const std::optional<perch::Completion> done = queue.try_next()) {
      EXPECT_EQ(done->is_last(), done->tag() == 2);
      if (done->tag() == 2)
        EXPECT_EQ(done->value<Status>(), Status::Ok);
      else
        EXPECT_EQ(done->value<SeqMessage>(), (SeqMessage{0, next++}));
    }
  }
  EXPECT_FALSE(becomes_readable(queue, 5ms));
  EXPECT_EQ(queue.cancel(3), 0U);
  EXPECT_EQ(queue.cancel(1), 1U);
  ASSERT_TRUE(becomes_readable(queue, long_timeout));
  const std::optional<perch::Completion> last = queue.try_next();
  EXPECT_TRUE(last && last->is_last() && last->status() == Status::Cancelled);
  EXPECT_FALSE(queue.next());
  EXPECT_FALSE(becomes_readable(queue, 0ms));
}

CASE(Completion, TheDescriptorTakesNoMessageFromASubscription, "CMP-3") {
  const perch::Device device;
  const auto source = device.spawn("source", Source{}, small_options);
  const perch::Topic<SeqMessage> topic(device);
  topic.add_publisher(source);
  const auto subscription = topic.subscribe_host(4);
  {
    const CompletionQueue queue;
    queue.add(subscription, 1);
    source.call(Emit{topic.address(), 1});
    ASSERT_TRUE(becomes_readable(queue, long_timeout));
  }
  EXPECT_EQ(subscription.try_receive().value(), (SeqMessage{0, 0}));
}

// A coroutine that starts at once, and that lives as long as this does.
class Task {
 public:
  // NOLINTBEGIN(readability-convert-member-functions-to-static): the language calls these on an object.
  struct promise_type {
    Task get_return_object() { return Task(std::coroutine_handle<promise_type>::from_promise(*this)); }
    std::suspend_never initial_suspend() noexcept { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { ADD_FAILURE() << "a coroutine threw"; }
  };
  // NOLINTEND(readability-convert-member-functions-to-static)

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  ~Task() {
    if (handle_) handle_.destroy();
  }
  [[nodiscard]] bool is_done() const { return handle_.done(); }

 private:
  explicit Task(std::coroutine_handle<promise_type> handle) : handle_(handle) {}

  std::coroutine_handle<promise_type> handle_;
};

Task call_and_fail(const CompletionQueue& queue, const perch::Kernel<Sequencer>& kernel,
                   std::uint32_t value) {
  const std::thread::id thread = std::this_thread::get_id();
  const perch::Result<Response> reply = co_await queue.async_wait(kernel.call_async(value));
  EXPECT_EQ(reply.value().value, value);
  const perch::Result<Response> failure = co_await queue.async_wait(kernel.call_async(fail_with + value));
  EXPECT_EQ(failure.handler_code(), value);
  EXPECT_EQ(std::this_thread::get_id(), thread);
}

CASE(Completion, TheReaderResumesCoroutinesThatStillExist, "CMP-5") {
  const auto kernel = spawn_sequencer();
  const CompletionQueue queue;
  {
    const Task destroyed = call_and_fail(queue, kernel, 1);
    ASSERT_TRUE(becomes_readable(queue, long_timeout));
    const Task also_destroyed = call_and_fail(queue, kernel, 2);
    EXPECT_EQ(queue.size(), 2U);
  }
  EXPECT_EQ(queue.size(), 0U);
  const std::array tasks{call_and_fail(queue, kernel, 3), call_and_fail(queue, kernel, 4)};
  EXPECT_FALSE(queue.next());
  EXPECT_TRUE(std::ranges::all_of(tasks, &Task::is_done));
  EXPECT_EQ(kernel.metrics().sent, 6U);
}

CASE(Completion, EveryWaitPolicyServesThreadsThatFindTheLockHeld, "CMP-6") {
  const unsigned threads = std::min(2 * std::thread::hardware_concurrency() + 1, 65U);
  for (const WaitPolicy policy : {WaitPolicy::Adaptive, WaitPolicy::Spin, WaitPolicy::Sleep}) {
    const auto kernel = spawn_sequencer(small_options.with_wait_policy(policy));
    // This view writes its element under the senders' lock.
    const auto slow = std::views::iota(0U, 1U) | std::views::transform([](std::uint32_t value) {
                        std::this_thread::sleep_for(1ms);
                        return value;
                      });
    in_parallel(threads, [&](unsigned thread) {
      kernel.send_batch(slow);
      EXPECT_EQ(kernel.call(thread).value, thread);
      const CompletionQueue queue(policy);
      queue.add(kernel.call_async(thread), thread);
      const std::optional<perch::Completion> done = queue.next();
      EXPECT_TRUE(done && done->value<Response>().value == thread);
    });
    EXPECT_EQ(kernel.metrics().handled, 3 * threads);
    EXPECT_EQ(kernel.options().wait_policy, policy);
  }
}

CASE(Completion, MisuseIsRefusedByName, "CMP-7") {
  const auto unknown = std::bit_cast<WaitPolicy>(std::uint8_t{3});
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"policy"}, [&] { return CompletionQueue(unknown); }));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"wait_policy"},
                      [&] { return spawn_sequencer(small_options.with_wait_policy(unknown)); }));

  const auto kernel = spawn_sequencer();
  CompletionQueue moved;
  const CompletionQueue queue = std::move(moved);
  perch::Future<Response> call = kernel.call_async(1U);
  // NOLINTBEGIN(bugprone-use-after-move, bugprone-unchecked-optional-access)
  EXPECT_TRUE(refuses(Status::InvalidState, {"moved from"}, [&] { moved.add(std::move(call), 7); }));
  queue.add(std::move(call), 7);
  EXPECT_TRUE(refuses(Status::InvalidState, {"no call"}, [&] { queue.add(std::move(call), 7); }));
  EXPECT_TRUE(refuses(Status::InvalidState, {"cannot be cancelled"}, [&] { return queue.cancel(7); }));
  EXPECT_TRUE(refuses(Status::WrongType, {"tag 7", "Response", "float"},
                      [&] { return queue.next().value().value<float>(); }));
  queue.add(kernel.call_async(fail_with + 1), 8);
  EXPECT_TRUE(
      refuses(Status::HandlerFailed, {"tag 8"}, [&] { return queue.next().value().value<Response>(); }));
  // NOLINTEND(bugprone-use-after-move, bugprone-unchecked-optional-access)
}

CASE(Observation, ReportsGoToTheSinkOrElseToStandardError, "OBS-1") {
  const auto lose_a_message = [] {
    testing::internal::CaptureStderr();
    spawn_sequencer(small_options.without_auto_activate(), "loser").send(1U);
    return testing::internal::GetCapturedStderr();
  };
  const std::string report =
      "perch: kernel 'loser' was destroyed with 1 message(s) not handled; terminate() finishes them or hands "
      "them back";
  std::vector<std::string> lines;
  EXPECT_FALSE(perch::set_log_sink([&](std::string_view line) { lines.emplace_back(line); }));
  EXPECT_EQ(lose_a_message(), "");
  EXPECT_TRUE(perch::set_log_sink([](std::string_view) { throw std::logic_error("the sink is broken"); }));
  EXPECT_EQ(lose_a_message(), report + '\n');
  perch::set_log_sink({});
  EXPECT_EQ(lose_a_message(), report + '\n');
  EXPECT_EQ(lines, std::vector{report});
}

CASE(Observation, ADeviceListsItsKernels, "OBS-2") {
  const auto first = spawn_sequencer(small_options, "first");
  const auto ended = spawn_sequencer(small_options, "ended");
  static_cast<void>(spawn_sequencer(small_options, "destroyed"));
  const auto last = spawn_sequencer(small_options.without_auto_activate(), "last");
  ended.terminate();
  first.call(1U);
  const std::vector<perch::KernelInfo> listed = perch::Device().kernels();
  ASSERT_EQ(listed.size(), 2U);
  EXPECT_EQ(listed[0].name, "first");
  EXPECT_EQ(listed[0].metrics.handled, 1U);
  EXPECT_EQ(listed[1].state, KernelState::Launched);
  EXPECT_EQ(listed[1].options, last.options());
}

struct StoreTicks {
  std::uint64_t* ticks;

  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const { *ticks = ctx.ticks(); }
};

CASE(Observation, TheClockConvertsWithinItsAccuracy, "OBS-3") {
  using Clock = std::chrono::steady_clock;
  const perch::Device device;
  const auto clock = perch::DeviceClock::measure(device);
  perch::CoherentBuffer<std::uint64_t> ticks(device, 1);
  perch::Stream stream(device);
  const Clock::time_point before = Clock::now();
  stream.launch(LaunchConfig{1, 1}, StoreTicks{ticks.data()});
  stream.synchronize();
  const Clock::time_point after = Clock::now();

  const Clock::time_point converted = clock.to_time(ticks[0]);
  EXPECT_GE(converted, before - clock.max_error(after));
  EXPECT_LE(converted, after + clock.max_error(after));
  EXPECT_EQ(clock.to_ticks(converted), ticks[0]);
  EXPECT_EQ(clock.to_ticks(converted + 1s), ticks[0] + device.info().ticks_per_second);
  EXPECT_EQ(clock.max_error(after + 2s) - clock.max_error(after), 1ms);
  EXPECT_EQ(clock.to_ticks(Clock::time_point::min()), 0U);
  EXPECT_EQ(clock.to_time(~std::uint64_t{0}), Clock::time_point::max());
}

}  // namespace
}  // namespace conformance
