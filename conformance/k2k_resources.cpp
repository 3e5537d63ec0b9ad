// Cases for routes that are made from handles, for the routes that a topic gives up, and for the memory that
// queues and inboxes take and give back.
#include <unistd.h>

#include <optional>

#include "foreign.hpp"
#include "k2k_support.hpp"

namespace conformance {
namespace {

class K2kResources : public K2kFixture {
 protected:
  static constexpr LaunchOptions easily_filled = k2k_options.with_inbox_capacity(4).without_auto_activate();

  // Destroys kernels that are each owed a reply, while another kernel is never idle. `leave_request` spawns
  // and destroys one, after it has sent a request to the inactive `server`. Each holds at least `bytes` for
  // the reply.
  template <class Handler>
  void expect_freed_once_answered(const perch::Kernel<Handler>& server, std::size_t bytes,
                                  const std::function<void()>& leave_request) {
    const auto never_idle = device.spawn("never idle", Sink{}, easily_filled);
    never_idle.send(SeqMessage{});
    const auto allocated = [&] {
      // A spawn checks whether the replies have come.
      static_cast<void>(device.spawn("next", Sink{}, easily_filled));
      device.flush_frees();
      return own_device_bytes();
    };
    const std::size_t before = allocated();
    leave_request();
    // Only the reference backend's figure is exact, and includes host memory.
    EXPECT_TRUE(allocated() >= before + bytes || perch::backend_name() != "kokkos");
    for (int round = 0; round < 10; ++round) {
      server.activate();
      server.wait_idle(long_timeout);
      server.deactivate();
      leave_request();
    }
    EXPECT_LT(allocated(), before + 5 * bytes);
    server.terminate();
    never_idle.terminate();
  }
};

CASE_F(K2kResources, HandlesMakeTheSameRoutesAsNames, "K2K-19") {
  const auto sink = device.spawn("sink", Sink{}, k2k_options.with_grid_size(2));
  const auto source = device.spawn("source", Source{}, k2k_options);
  const SeqAddress to = router.address<SeqMessage>(sink);
  EXPECT_EQ(to, router.address<SeqMessage>("sink"));
  router.route(source, sink, [](std::size_t, std::size_t block) { return block == 1; });
  EXPECT_EQ(source.call(Emit{to.block(0), 1}), Status::NoRoute);
  EXPECT_EQ(source.call(Emit{to.block(1), 3}), Status::Ok);
  router.wait_idle({source, sink}, long_timeout);
  EXPECT_EQ(sink.block(1).call(GetStats{}), (Sink::Stats{3, 0}));
  router.remove_route(source, sink);
  EXPECT_EQ(source.call(Emit{to, 1}), Status::NoRoute);
  EXPECT_EQ(source.call(Ask{router.route<SeqMessage, std::uint32_t>(source, sink), 1}), Status::Ok);
}

CASE_F(K2kResources, AHandleNeverStandsForALaterKernelOfItsName, "K2K-19") {
  auto source = device.spawn("source", Source{}, k2k_options);
  const auto first = device.spawn("sink", Sink{}, k2k_options);
  first.terminate();
  const auto second = device.spawn("sink", Sink{}, k2k_options);
  EXPECT_TRUE(refuses(Status::Terminated, {"'sink'"}, [&] { return router.address<SeqMessage>(first); }));
  EXPECT_TRUE(refuses(Status::Terminated, {"'sink'"}, [&] { router.route(source, first); }));
  EXPECT_TRUE(refuses(Status::Terminated, {}, [&] { perch::Topic<SeqMessage>(device).subscribe(first); }));
  const auto taken = std::move(source);
  // NOLINTNEXTLINE(bugprone-use-after-move)
  EXPECT_TRUE(refuses(Status::InvalidState, {"moved from"}, [&] { router.route(source, second); }));
}

CASE_F(K2kResources, AFullInboxHoldsNobodyUpOnceItsRouteIsGone, "K2K-20") {
  const auto source = device.spawn("source", Source{}, k2k_options);
  const auto slow = device.spawn("slow", Sink{}, easily_filled);
  std::optional<perch::Topic<SeqMessage>> topic(device);
  topic->add_publisher(source);
  const auto expect_freed_by = [&](SeqAddress to, const std::function<void()>& remove) {
    source.call(Emit{to, 20});
    EXPECT_TRUE(refuses(Status::Timeout, {}, [&] { source.wait_idle(20ms); }));
    remove();
    source.wait_idle(long_timeout);
    const std::uint64_t handled = slow.metrics().k2k_handled;
    slow.activate();
    slow.wait_idle(long_timeout);
    slow.deactivate();
    EXPECT_GT(slow.metrics().k2k_handled, handled);
  };
  topic->subscribe(slow);
  expect_freed_by(topic->address(), [&] { topic->unsubscribe(slow); });
  EXPECT_EQ(source.call(GetStats{}).sent, 20U);
  // A program may still remove the route that the topic made, once.
  router.remove_route(source, slow);
  EXPECT_TRUE(refuses(Status::NoRoute, {}, [&] { router.remove_route(source, slow); }));

  expect_freed_by(router.route<SeqMessage>(source, slow), [&] { router.remove_route(source, slow); });
  topic->subscribe(slow);
  expect_freed_by(topic->address(), [&] { topic.reset(); });
}

CASE_F(K2kResources, UnsubscribingKeepsTheLinksThatARouteOrAnotherTopicNeeds, "K2K-20") {
  const auto source = device.spawn("source", Source{}, k2k_options);
  const auto sink = device.spawn("sink", Sink{}, k2k_options.with_grid_size(3));
  const std::array topics{perch::Topic<SeqMessage>(device), perch::Topic<SeqMessage>(device),
                          perch::Topic<SeqMessage>(device), perch::Topic<SeqMessage>(device)};
  for (std::size_t at = 0; at < topics.size(); ++at) {
    topics[at].add_publisher(source);
    topics[at].subscribe(sink, at % 3);
  }
  const SeqAddress to =
      router.route<SeqMessage>(source, sink, [](std::size_t, std::size_t block) { return block == 1; });
  for (std::size_t at = 0; at < 3; ++at) topics[at].unsubscribe(sink);
  EXPECT_EQ(source.call(Emit{topics[3].address(), 1}), Status::Ok);
  EXPECT_EQ(source.call(Emit{to.block(1), 1}), Status::Ok);
  EXPECT_EQ(source.call(Emit{to.block(2), 1}), Status::NoRoute);
  router.wait_idle({source, sink}, long_timeout);
  EXPECT_EQ(sink.block(0).call(GetStats{}).messages, 1U);
  EXPECT_EQ(sink.block(1).call(GetStats{}).messages, 1U);
}

CASE_F(K2kResources, ADestroyedRequestersInboxesAreFreedOnceItsRepliesHaveCome, "K2K-21") {
  const auto server = device.spawn("server", Sink{}, k2k_options.without_auto_activate());
  // Each of its two own inboxes has 16,384 packets of 64 bytes.
  expect_freed_once_answered(server, std::size_t{2} << 20U, [&] {
    const auto source = device.spawn("source", Source{}, k2k_options.with_inbox_capacity(16'384));
    source.call(Ask{router.route<SeqMessage, std::uint32_t>(source, server), 1});
    source.terminate(perch::Stop::Now);
  });
}

// A fresh process gives each of the few streams a hardware queue of its own.
CASE(DestroyedRequester, EndsNoOtherKernelsLease, "K2K-21 PRO-7") {
  in_own_process([] {
    const perch::Device device;
    const auto server = device.spawn("server", Sink{}, k2k_options.without_auto_activate());
    std::optional source(device.spawn("source", Source{}, k2k_options.with_inbox_capacity(16'384)));
    source->call(Ask{perch::Router(device).route<SeqMessage, std::uint32_t>(*source, server), 1});
    source->terminate(perch::Stop::Now);
    // Blocking launches allow no endless lease, and HIP cuts long leases while it destroys a stream.
    const bool keeps_lease =
        !perch::backend_name().starts_with("hip") && device.limits().max_resident_kernels > 4;
    const auto bystander = device.spawn("bystander", Sink{},
                                        keeps_lease ? k2k_options.with_lease(longest_lease()) : k2k_options);
    bystander.call(GetStats{});
    const std::uint64_t leases = keeps_lease ? settled_leases(bystander) : 0;
    source.reset();
    bystander.call(GetStats{});
    EXPECT_TRUE(!keeps_lease || bystander.metrics().leases == leases);
    EXPECT_EQ(server.terminate(perch::Stop::Now).size(), 1U);
  });
}

CASE_F(K2kResources, ADestroyedKernelsQueuesAreFreedOnceItsForwardedCallsHaveReplies, "K2K-21") {
  const auto server = device.spawn("server", Stage{}, k2k_options.without_auto_activate());
  // Each message takes 16 bytes, and its header 8.
  expect_freed_once_answered(server, std::size_t{3} << 20U, [&] {
    const auto front = device.spawn("front", Stage{router.address<Token, std::uint32_t>(server)},
                                    k2k_options.with_input_queue_capacity(1U << 17U));
    router.route(front, server);
    const auto forwarded = front.call_async(Token{1, 0});
    front.wait_idle(long_timeout);
    front.deactivate();
    const auto never_handled = front.call_async(Token{1, 0});
    EXPECT_EQ(front.terminate(perch::Stop::Now).size(), 1U);
  });
}

CASE_F(K2kResources, QueuesAndInboxesThatAreTooLargeAreRefusedWithTheirOptions, "LIF-9") {
  const LaunchOptions wide = k2k_options.with_grid_size(perch::fill_device).with_queue_capacity(1);
  const auto spawn = [&](const LaunchOptions& options) {
    return
        [&, options] { return device.spawn("huge", BulkForwarder{}, options.with_max_message_size(65'536)); };
  };
  EXPECT_TRUE(refuses(
      Status::OutOfMemory,
      {"'huge'", "bytes of pinned host memory", "input_queue_capacity 1048576", "max_message_size 65536"},
      spawn(wide.with_input_queue_capacity(1U << 20U))));

  // The largest inbox takes 4 GiB. A machine may have room for one in each block, and must not be made to
  // fill it.
  const auto exceeds = [](std::size_t blocks, std::size_t bytes) { return blocks << 32U > 2 * bytes; };
  if (exceeds(device.max_grid_size<BulkForwarder>(wide), device.info().memory_bytes)) {
    EXPECT_TRUE(refuses(Status::OutOfMemory, {"'huge'", "bytes of device memory", "inbox_capacity 65536"},
                        spawn(wide.with_inbox_capacity(65'536))));
  }
  // Each block's table lists every block of its own kernel, so the grid stays within the default `max_peers`.
  const std::size_t blocks =
      std::min<std::size_t>(device.max_grid_size<Source>(wide), device.info().multiprocessors + 32);
  const auto publisher =
      device.spawn("publisher", Source{}, wide.with_grid_size(blocks).without_auto_activate());
  const perch::Topic<BulkForwarder::Span> topic(device);
  topic.add_publisher(publisher);
  if (exceeds(blocks, static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)))) {
    EXPECT_TRUE(refuses(Status::OutOfMemory,
                        {"from 'publisher' to the host's subscription",
                         "bytes for " + std::to_string(blocks) + " inbox", "inbox_capacity 65536"},
                        [&] { return topic.subscribe_host(65'536, 65'536); }));
  }
  EXPECT_EQ(topic.subscribe_host(2, 8).try_receive().status(), Status::NoReply);
}

}  // namespace
}  // namespace conformance
