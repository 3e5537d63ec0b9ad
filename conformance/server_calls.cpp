// Cases for deferred and streamed replies, cancellation and deadlines.
#include <future>

#include "k2k_support.hpp"
#include "server_call_support.hpp"

namespace conformance {
namespace {

using SteadyClock = std::chrono::steady_clock;
using Plan = Inquiry::Plan;

template <class Handler>
class ServerCallScopes : public testing::Test {};
using EveryScope = testing::Types<Holder<perch::Scope::Thread>, Holder<perch::Scope::Warp>, SerialHolder,
                                  ForwardingHolder, Holder<perch::Scope::Grid>>;
TYPED_TEST_SUITE(ServerCallScopes, EveryScope, );

TYPED_CASE(ServerCallScopes, RepliesAreDeferredStreamedAndCancelled, "SRV-1 SRV-2 SRV-3 SRV-5") {
  constexpr bool is_grid = std::same_as<TypeParam, Holder<perch::Scope::Grid>>;
  HeldCalls calls(8);
  const auto kernel = calls.spawn<TypeParam>(
      small_options.with_grid_size(is_grid ? 2 : 1).with_lease(200us).with_reply_stream_capacity(2));
  EXPECT_EQ(kernel.call(Inquiry{0, Plan::Complete}), Quad::of(0));
  EXPECT_EQ(kernel.call_for(Inquiry{1, Plan::Fail}, long_timeout).handler_code(), 1U);

  perch::Future<Quad> deferred = kernel.call_async(Inquiry{2});
  perch::Future<Quad> failed = kernel.call_async(Inquiry{3});
  perch::ReplyStream<Quad> stream = kernel.call_async(Subscribe{4});
  kernel.wait_idle();
  EXPECT_FALSE(deferred.ready());
  // This responder's slot now serves one of those calls.
  EXPECT_EQ(kernel.call(Act{Do::Complete, 0, 9}), Status::InvalidState);
  EXPECT_EQ(kernel.call(Act{Do::Complete, 7, 9}), Status::InvalidState);
  EXPECT_EQ(kernel.call(Act{Do::Ask, 2}), Status::Ok);
  EXPECT_EQ(kernel.call(Act{Do::Fail, 3, 33}), Status::Ok);
  EXPECT_EQ(kernel.call(Act{Do::Complete, 2, 22}), Status::Ok);
  EXPECT_EQ(kernel.call(Act{Do::Fail, 2, 9}), Status::InvalidState);
  EXPECT_EQ(deferred.get(), Quad::of(22));
  EXPECT_EQ(failed.get_for(long_timeout).handler_code(), 33U);

  for (std::uint32_t value = 0; value < 6; value += 2) {
    EXPECT_EQ(stream.try_receive().status(), Status::NoReply);
    EXPECT_EQ(kernel.call(Act{Do::Emit, 4, value}), Status::Ok);
    EXPECT_EQ(kernel.call(Act{Do::Emit, 4, value + 1}), Status::Ok);
    EXPECT_EQ(kernel.call(Act{Do::Emit, 4, 9}), Status::OutputFull);
    if (value == 4) {
      EXPECT_EQ(kernel.call(Act{Do::EndStream, 4}), Status::Ok);
    }
    EXPECT_EQ(stream.receive(), Quad::of(value));
    EXPECT_EQ(stream.receive(), Quad::of(value + 1));
  }
  EXPECT_EQ(stream.receive(), std::nullopt);
  EXPECT_FALSE(stream.valid());
  EXPECT_NO_THROW(stream.cancel());
  EXPECT_TRUE(refuses(Status::InvalidState, {"ReplyStream"}, [&] { return stream.try_receive(); }));
  EXPECT_EQ(kernel.call(Act{Do::Emit, 4, 9}), Status::InvalidState);

  kernel.deactivate();
  perch::Future<Quad> cancelled = kernel.call_async(Inquiry{5, Plan::Complete});
  cancelled.cancel();
  EXPECT_TRUE(refuses(Status::Cancelled, {"'holder'", "cancelled"}, [&] { return cancelled.get(); }));
  kernel.activate();
  kernel.wait_idle();
  EXPECT_FALSE(calls.has_run(5));
  EXPECT_TRUE(calls.has_run(4));
}

// A lone message is also in the doorbell, where a block that has time left finds it without asking about it.
CASE(ServerCalls, ALoneCallThatIsCancelledOrDroppedNeverRuns, "SRV-5 SRV-4") {
  HeldCalls calls(2);
  const auto kernel = calls.spawn<SerialHolder>(small_options.with_lease(100ms).without_auto_activate());
  kernel.call_async(Inquiry{0}).cancel();
  kernel.activate();
  kernel.wait_idle();
  kernel.deactivate();
  static_cast<void>(kernel.call_async(Subscribe{1}));
  kernel.activate();
  kernel.wait_idle();
  EXPECT_FALSE(calls.has_run(0));
  EXPECT_FALSE(calls.has_run(1));
}

CASE(ServerCalls, AHandlerLearnsThatItsCallerHasGone, "SRV-4 SRV-5") {
  HeldCalls calls(4);
  const auto kernel =
      calls.spawn<SerialHolder>(small_options.with_output_queue_capacity(1).with_reply_stream_capacity(1));
  perch::Future<Quad> inquiry = kernel.call_async(Inquiry{0});
  std::optional stream = kernel.call_async(Subscribe{1});
  EXPECT_EQ(kernel.call(Act{Do::Emit, 1}), Status::Ok);
  inquiry.cancel();
  stream.reset();
  EXPECT_EQ(inquiry.get_for(0s).status(), Status::Cancelled);
  EXPECT_EQ(kernel.try_call_async(Inquiry{2}).status(), Status::OutputFull);
  EXPECT_EQ(kernel.try_call_async(Subscribe{3}).status(), Status::OutputFull);
  EXPECT_EQ(kernel.call(Act{Do::Ask, 0}), Status::Cancelled);
  EXPECT_EQ(kernel.call(Act{Do::Emit, 1}), Status::Cancelled);

  // Those two slots are free again, and cancelling is too late for a call that has ended.
  inquiry = kernel.try_call_async(Inquiry{2, Plan::Complete}).value();
  const perch::CompletionQueue queue;
  queue.add(kernel.try_call_async(Subscribe{3}).value(), 7);
  EXPECT_EQ(kernel.call(Act{Do::Emit, 3, 30}), Status::Ok);
  EXPECT_EQ(kernel.call(Act{Do::FailStream, 3, 31}), Status::Ok);
  inquiry.cancel();
  EXPECT_EQ(queue.cancel(7), 1U);
  EXPECT_EQ(inquiry.get(), Quad::of(2));
  const std::optional<perch::Completion> item = queue.next();
  EXPECT_TRUE(item && !item->is_last() && item->value<Quad>() == Quad::of(30));
  const std::optional<perch::Completion> end = queue.next();
  EXPECT_TRUE(end && end->is_last() && end->handler_code() == 31);
}

CASE(ServerCalls, ADeadlineEndsACallWhereverItIs, "SRV-6") {
  HeldCalls calls(5);
  const auto kernel = calls.spawn<SerialHolder>(
      small_options.with_input_queue_capacity(1).with_stall_timeout(perch::forever).without_auto_activate());
  perch::Future<Quad> filler = kernel.call_async(Inquiry{0, Plan::Complete}, SteadyClock::now() + 1h);
  // The first waits for room until it is late, and the second is late already.
  perch::Future<Quad> unqueued = kernel.call_async(Inquiry{1}, SteadyClock::now() + 2ms);
  EXPECT_TRUE(refuses(Status::DeadlineExceeded, {"deadline"}, [&] { return unqueued.get(); }));
  EXPECT_EQ(kernel.try_call_async(Subscribe{1}, SteadyClock::now()).value().try_receive().status(),
            Status::DeadlineExceeded);
  EXPECT_EQ(kernel.metrics().sent, 1U);
  kernel.activate();
  EXPECT_EQ(filler.get(), Quad::of(0));

  kernel.deactivate();
  EXPECT_EQ(kernel.call_async(Inquiry{2}, SteadyClock::now() + 2ms).get_for(long_timeout).status(),
            Status::DeadlineExceeded);
  kernel.activate();
  kernel.wait_idle();
  EXPECT_FALSE(calls.has_run(1) || calls.has_run(2));

  // Nobody polls this call, so only the timer can stop it. On a busy host it may be late before it starts.
  perch::Future<Quad> held;
  for (auto allowed = 10ms; !calls.has_run(3); allowed *= 2) {
    held = kernel.call_async(Inquiry{3}, SteadyClock::now() + allowed);
    kernel.wait_idle();
  }
  Status seen = Status::Ok;
  EXPECT_TRUE(eventually([&] { return (seen = kernel.call(Act{Do::Ask, 3})) != Status::Ok; }));
  EXPECT_EQ(seen, Status::DeadlineExceeded);
  EXPECT_EQ(held.get_for(0s).status(), Status::DeadlineExceeded);
}

CASE(ServerCalls, AResponderIsHarmlessOnceItsKernelHasEnded, "SRV-7") {
  HeldCalls calls(4);
  const LaunchOptions options = small_options.with_output_queue_capacity(2);
  {
    const auto kernel = calls.spawn<SerialHolder>(options);
    perch::Future<Quad> held = kernel.call_async(Inquiry{0});
    perch::ReplyStream<Quad> stream = kernel.call_async(Subscribe{1});
    EXPECT_EQ(kernel.call(Act{Do::Emit, 1, 5}), Status::Ok);
    kernel.deactivate();
    perch::Future<Quad> queued = kernel.call_async(Inquiry{2});
    const auto unhandled = kernel.terminate(perch::Stop::Now);
    ASSERT_EQ(unhandled.size(), 1U);
    EXPECT_EQ(std::get<InquiryCall>(unhandled[0].message).message.id, 2U);
    EXPECT_EQ(held.get_for(0s).status(), Status::Terminated);
    EXPECT_EQ(queued.get_for(0s).status(), Status::Terminated);
    EXPECT_EQ(stream.receive(), Quad::of(5));
    EXPECT_TRUE(refuses(Status::Terminated, {"terminated"}, [&] { return stream.receive(); }));
  }
  // This kernel gets the same slots, and finds the old responders.
  const auto kernel = calls.spawn<SerialHolder>(options);
  std::array inquiries{kernel.try_call_async(Inquiry{2}).value(), kernel.try_call_async(Inquiry{3}).value()};
  EXPECT_EQ(kernel.call(Act{Do::Complete, 0, 9}), Status::InvalidState);
  EXPECT_EQ(kernel.call(Act{Do::Emit, 1, 9}), Status::InvalidState);
  for (std::uint32_t id = 2; id < 4; ++id) {
    EXPECT_EQ(kernel.call(Act{Do::Complete, id, id}), Status::Ok);
    EXPECT_EQ(inquiries.at(id - 2).get(), Quad::of(id));
  }
}

CASE(ServerCalls, AForwardedCallEndsWithTheKernelThatHasIt, "SRV-8 SRV-5") {
  HeldCalls calls(8);
  const perch::Router router{perch::Device()};
  const auto back = calls.spawn<ForwardingHolder>(small_options, "back");
  const auto front = calls.spawn<ForwardingHolder>(small_options.with_output_queue_capacity(2), "front",
                                                   router.address<InquiryCall>(back));
  EXPECT_EQ(front.call_for(Inquiry{0, Plan::Forward}, long_timeout).status(), Status::NoRoute);
  router.route(front, back);

  std::array inquiries{front.call_async(Inquiry{1, Plan::Forward}),
                       front.call_async(Inquiry{2, Plan::Forward})};
  router.wait_idle({front, back});
  inquiries[1].cancel();
  EXPECT_EQ(back.call(Act{Do::Complete, 1, 11}), Status::Ok);
  EXPECT_EQ(back.call(Act{Do::Complete, 2, 22}), Status::Cancelled);
  EXPECT_EQ(inquiries[0].get(), Quad::of(11));
  EXPECT_EQ(inquiries[1].get_for(0s).status(), Status::Cancelled);

  // The second kernel holds one of these, and has the other in its inbox.
  inquiries[0] = front.call_async(Inquiry{3, Plan::Forward});
  router.wait_idle({front, back});
  back.deactivate();
  inquiries[1] = front.call_async(Inquiry{4, Plan::Forward});
  front.wait_idle();
  EXPECT_EQ(back.terminate(perch::Stop::Now).size(), 1U);
  for (perch::Future<Quad>& inquiry : inquiries) EXPECT_EQ(inquiry.get_for(0s).status(), Status::Terminated);
  inquiries = {front.try_call_async(Inquiry{5, Plan::Complete}).value(),
               front.try_call_async(Inquiry{6, Plan::Complete}).value()};
  EXPECT_EQ(inquiries[0].get(), Quad::of(5));
  EXPECT_EQ(inquiries[1].get(), Quad::of(6));
}

CASE(ServerCalls, ARefusedForwardEndsTheCallThatItCarries, "SRV-8") {
  HeldCalls calls(2);
  const auto kernel = calls.spawn<ForwardingHolder>(small_options);
  perch::Future<Quad> forwarded = kernel.call_async(Inquiry{0});
  perch::Future<Quad> held = kernel.call_async(Inquiry{1, Plan::Replace});
  EXPECT_EQ(forwarded.get_for(long_timeout).status(), Status::NoRoute);
  EXPECT_EQ(kernel.call(Act{Do::Complete, 1, 11}), Status::Ok);
  EXPECT_EQ(held.get(), Quad::of(11));
}

CASE(ServerCalls, AWaitGivesUpOnlyOnTheInactiveKernelThatHasItsCall, "SRV-8") {
  HeldCalls calls(3);
  const perch::Router router{perch::Device()};
  const auto back = calls.spawn<ForwardingHolder>(small_options, "back");
  const auto front = calls.spawn<ForwardingHolder>(small_options.with_stall_timeout(20ms), "front",
                                                   router.address<InquiryCall>(back));
  router.route(front, back);
  perch::Future<Quad> held = front.call_async(Inquiry{0, Plan::Forward});
  router.wait_idle({front, back});
  back.deactivate();
  perch::Future<Quad> in_inbox = front.call_async(Inquiry{1, Plan::Forward});
  for (perch::Future<Quad>* const call : {&held, &in_inbox})
    EXPECT_TRUE(refuses(Status::Blocked, {"'back'", "activate"}, [&] { return call->get(); }));

  std::future<Quad> kept = std::async(std::launch::async, [&] { return front.call(Inquiry{2}); });
  EXPECT_TRUE(eventually([&] { return calls.has_run(2); }));
  EXPECT_EQ(kept.wait_for(150ms), std::future_status::timeout);
  EXPECT_EQ(front.call(Act{Do::Complete, 2, 2}), Status::Ok);
  EXPECT_EQ(kept.get(), Quad::of(2));

  back.activate();
  router.wait_idle({front, back});
  EXPECT_EQ(back.call(Act{Do::Complete, 1, 1}), Status::Ok);
  EXPECT_EQ(in_inbox.get(), Quad::of(1));
}

CASE(ServerCalls, ALostCallsSlotIsFreedOnceAnOverrunHasEnded, "SRV-8") {
  // Under blocking launches, nothing else would run beside the overrun.
  if (launches_block()) return;
  in_own_process([] {
    HeldCalls calls(2);
    Gate gate;
    const perch::Router router{perch::Device()};
    const auto back = calls.spawn<ForwardingHolder>(small_options, "back");
    const auto front = calls.spawn<ForwardingHolder>(small_options.with_output_queue_capacity(1), "front",
                                                     router.address<InquiryCall>(back));
    router.route(front, back);
    const auto slow = perch::Device().spawn("slow", gate.handler(), small_options);
    perch::Future<Quad> lost = front.call_async(Inquiry{0, Plan::Forward});
    router.wait_idle({front, back});
    slow.send(0U);
    ASSERT_TRUE(gate.wait_until_entered());
    back.terminate();
    EXPECT_EQ(lost.get_for(0s).status(), Status::Terminated);
    gate.open();
    EXPECT_EQ(front.call_for(Inquiry{1, Plan::Complete}, long_timeout).value(), Quad::of(1));
  });
}

CASE(ServerCalls, MisuseIsRefusedByName, "SRV-9") {
  HeldCalls calls(1);
  for (const std::size_t items : {0U, 3U, 1U << 17U}) {
    EXPECT_TRUE(refuses(Status::InvalidArgument, {"reply_stream_capacity"}, [&] {
      return calls.spawn<SerialHolder>(small_options.with_reply_stream_capacity(items));
    }));
  }
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"reply_stream_capacity", "ReplyStream"},
                      [] { return spawn_sequencer(small_options.with_reply_stream_capacity(4)); }));
  const auto kernel = calls.spawn<ForwardingHolder>(small_options);
  EXPECT_EQ(kernel.options().reply_stream_capacity, 64U);
  EXPECT_TRUE(refuses(Status::InvalidState, {"Act", "ServerCall"},
                      [&] { kernel.call_async(Act{Do::Ask, 0}).cancel(); }));
  EXPECT_TRUE(
      refuses(Status::InvalidState, {"no call"}, [] { return perch::ReplyStream<Quad>().receive(); }));
}

}  // namespace
}  // namespace conformance
