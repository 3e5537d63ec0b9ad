// Cases for the frees that Perch defers, so that destroying a buffer or a kernel stops nobody else.
#include <optional>

#include "foreign.hpp"
#include "support.hpp"

namespace conformance {
namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20U;

// Returns a kernel that stays on the GPU until it is asked to leave, unless launches are blocking.
perch::Kernel<Sequencer> spawn_bystander(std::string_view name = "bystander") {
  auto kernel =
      spawn_sequencer(launches_block() ? small_options : small_options.with_lease(longest_lease()), name);
  kernel.call(0U);
  return kernel;
}

// A fresh process gives each of the few streams a hardware queue of its own.
CASE(Frees, WaitForNoLaunchAndEndNoLease, "PRO-7") {
  in_own_process([] {
    const perch::Device device;
    Gate gate;
    const auto bystander = spawn_bystander();
    std::optional doomed(spawn_bystander("doomed"));
    perch::DeviceBuffer<std::byte> on_device(device, 20 * mebibyte);
    perch::PinnedBuffer<std::byte> pinned(device, 64);
    perch::CoherentBuffer<std::byte> coherent(device, 64);
    perch::Stream stream(device);
    if (launches_block()) gate.open();
    stream.launch({}, gate.handler());
    ASSERT_TRUE(gate.wait_until_entered());
    bystander.call(1U);

    const std::uint64_t leases = settled_leases(bystander);
    on_device = {};
    pinned = {};
    coherent = {};
    EXPECT_TRUE(launches_block() || bystander.metrics().leases == leases);
    doomed.reset();
    // The launch ends only after this reply, so a free that waited for it would deadlock.
    EXPECT_EQ(bystander.call_for(2U, long_timeout / 2).value(), (Response{2, 2, 0}));
    if (!launches_block()) {
      // HIP waits for a hardware queue when it destroys a stream, so Perch cuts long leases meanwhile.
      const bool is_like_hip =
          perch::backend_name().starts_with("hip") || device.limits().max_resident_kernels <= 4;
      EXPECT_TRUE(is_like_hip || bystander.metrics().leases == leases);
      EXPECT_GT(device.pending_free_bytes(), 20 * mebibyte + 128);
      EXPECT_FALSE(stream.done());
    }
    gate.open();
  });
}

CASE(Frees, LeaveMemoryAloneWhileTheApplicationsStreamUsesIt, "PRO-8 DEV-5") {
  const perch::Device device;
  Gate gate;
  const auto native = foreign_stream();
  perch::Stream stream = perch::Stream::borrow(device, native.get());
  const auto original = iota_vector<std::uint32_t>(1000);
  perch::PinnedBuffer<std::uint32_t> source(device, original.size());
  perch::DeviceBuffer<std::uint32_t> result(device, original.size());
  std::ranges::copy(original, source.begin());
  if (launches_block()) gate.open();
  stream.launch({}, gate.handler());
  stream.copy(source, result);
  ASSERT_TRUE(gate.wait_until_entered());

  source = {};
  // This would zero the source if it got the same memory.
  const perch::PinnedBuffer<std::uint32_t> next(device, original.size());
  std::future<void> flush = std::async(std::launch::async, [&] { device.flush_frees(); });
  EXPECT_TRUE(launches_block() || flush.wait_for(20ms) == std::future_status::timeout);
  gate.open();
  flush.get();
  EXPECT_EQ(device.pending_free_bytes(), 0U);
  EXPECT_EQ(download(result, stream), original);
}

CASE(Frees, AreLimitedInBytes, "PRO-9") {
  const perch::Device device;
  device.flush_frees();
  const std::size_t before = own_device_bytes();
  std::optional bystander(spawn_bystander());
  // A sanitizer would take seconds to zero enough memory for the first limit.
  for (int iteration = 0; iteration < (PERCH_CONFORMANCE_SANITIZED ? 1 : 22); ++iteration) {
    static_cast<void>(perch::DeviceBuffer<std::byte>(device, 25 * mebibyte));
    EXPECT_LE(device.pending_free_bytes(), 512 * mebibyte);
  }
  EXPECT_EQ(bystander->call(1U), (Response{1, 1, 0}));
  bystander.reset();
  EXPECT_LE(device.pending_free_bytes(), 16 * mebibyte);
  // With a shared Perch this figure counts other processes too.
  EXPECT_TRUE(PERCH_CONFORMANCE_SHARED || own_device_bytes() <= before + 16 * mebibyte);
}

CASE(Frees, AreLimitedInNumber, "PRO-9") {
  constexpr std::size_t max_blocks = 16'384;
  const perch::Device device;
  const auto bystander = spawn_bystander();
  device.flush_frees();
  for (std::size_t iteration = 0; iteration <= max_blocks; ++iteration)
    static_cast<void>(perch::CoherentBuffer<std::byte>(device, 1));
  EXPECT_LE(device.pending_free_bytes(), max_blocks);
  EXPECT_EQ(bystander.call(1U), (Response{1, 1, 0}));
}

CASE(Frees, AreCompletedBeforeAnAllocationFails, "PRO-10 DEV-6") {
  const perch::Device device;
  const auto bystander = spawn_bystander();
  // A kernel that started late is time-sliced at first, and a free in one of its gaps is not deferred.
  EXPECT_TRUE(eventually([&] {
    static_cast<void>(perch::DeviceBuffer<std::byte>(device, mebibyte));
    return launches_block() || device.pending_free_bytes() >= mebibyte;
  }));
  EXPECT_TRUE(refuses(Status::OutOfMemory, {}, [&] {
    return perch::DeviceBuffer<std::byte>(device, 2 * device.info().memory_bytes);
  }));
  EXPECT_EQ(device.pending_free_bytes(), 0U);
  EXPECT_EQ(bystander.call(1U), (Response{1, 1, 0}));
}

CASE(Frees, StayPendingWhileAHandlerOverruns, "PRO-9 LEA-7") {
  const perch::Device device;
  Gate gate;
  perch::DeviceBuffer<std::byte> buffer(device, 64);
  const auto stuck = device.spawn("stuck", gate.handler(), small_options);
  if (launches_block()) gate.open();
  stuck.send(1U);
  ASSERT_TRUE(gate.wait_until_entered());
  buffer = {};
  EXPECT_TRUE(launches_block() || refuses(Status::Timeout, {"overruns"}, [&] { device.flush_frees(); }));
  gate.open();
  EXPECT_EQ(stuck.receive(), 1U);
  device.flush_frees();
  EXPECT_EQ(device.pending_free_bytes(), 0U);
}

}  // namespace
}  // namespace conformance
