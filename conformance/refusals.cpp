// Bad input gets an error that names the cause, and leaves everything working.
#include <cstdlib>
#include <limits>

#include "foreign.hpp"
#include "support.hpp"

namespace conformance {
namespace {

struct Set {
  std::uint32_t* word;

  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const {
    if (ctx.global_rank() == 0) *word = 1;
  }
};

struct Modest : Set {
  static constexpr unsigned max_block_size = 128;
};

struct Wide {
  using Accepts = perch::Messages<std::uint32_t>;
  static constexpr unsigned max_block_size = 64;
  std::array<std::uint32_t, 4096> state;

  PERCH_DEVICE std::uint32_t operator()(perch::Context<Wide>& /*ctx*/, std::uint32_t index) const {
    return state[index];
  }
};

std::string is(std::string_view field, std::uint64_t value) {
  return std::string(field) + " is " + std::to_string(value);
}

CASE(Refusals, ALaunchOutsideTheLimitsNamesTheFieldTheValueAndTheLimit, "LAU-6") {
  const perch::Device device;
  const perch::Limits& limits = device.limits();
  perch::Stream stream(device);
  perch::DeviceBuffer<std::uint32_t> word(device, 1);
  const std::uint64_t wraps = (std::uint64_t{1} << 32U) + 1;
  const std::size_t shared = limits.max_shared_memory_per_block;
  const std::vector<std::tuple<LaunchConfig, std::string, std::uint64_t>> cases{
      {{1, 0}, is("block_dim.x", 0), limits.max_block_dim.x},
      {LaunchConfig::for_num_elems(10, 0), is("block_dim.x", 0), limits.max_block_dim.x},
      {{1, {1, 0}}, is("block_dim.y", 0), limits.max_block_dim.y},
      {{1, {1, 1, 2000}}, is("block_dim.z", 2000), limits.max_block_dim.z},
      {{1, wraps}, is("block_dim.x", wraps), limits.max_block_dim.x},
      {{1, {64, 64}}, is("threads in block_dim", 4096), limits.max_threads_per_block},
      {{{1, 0}, 1}, is("grid_dim.y", 0), limits.max_grid_dim.y},
      {{{1, 1, wraps}, 1}, is("grid_dim.z", wraps), limits.max_grid_dim.z},
      {{wraps, 1}, is("grid_dim.x", wraps), limits.max_grid_dim.x},
      {{.shared_mem = shared + 1}, is("shared_mem", shared + 1), shared},
      {{.shared_mem = wraps}, is("shared_mem", wraps), shared}};
  for (const auto& refused : cases) {
    EXPECT_TRUE(refuses(Status::InvalidArgument,
                        {"Set", std::get<1>(refused), std::to_string(std::get<2>(refused))},
                        [&] { stream.launch(std::get<0>(refused), Set{word.data()}); }));
  }
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"is 129", "max_block_size"},
                      [&] { stream.launch({1, 129}, Modest{{word.data()}}); }));
  EXPECT_EQ(download(word, stream).at(0), 0U);
  stream.launch({1, 128}, Modest{{word.data()}});
  EXPECT_EQ(download(word, stream).at(0), 1U);
}

struct Sums : Set {
  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const {
    if (const unsigned sum = ctx.block_reduce(1U, std::plus<>()); ctx.thread_rank() == 0) *word = sum;
  }
};

// A reduction takes static shared memory on a GPU. Whatever that leaves must be named, and must work.
CASE(Refusals, StaticSharedMemoryCountsWithTheDynamic, "LAU-6") {
  const perch::Device device;
  perch::Stream stream(device);
  perch::DeviceBuffer<std::uint32_t> word(device, 1);
  std::size_t bytes = device.limits().max_shared_memory_per_block;
  try {
    stream.launch({1, 100, 1, bytes}, Sums{{word.data()}});
  } catch (const perch::Error& error) {
    const std::string message = error.what();
    ASSERT_NE(message.find("static shared memory"), std::string::npos) << message;
    bytes = std::stoul(message.substr(message.find(" to ") + 4));
    stream.launch({1, 100, 1, bytes}, Sums{{word.data()}});
  }
  EXPECT_EQ(download(word, stream).at(0), 100U);
  EXPECT_TRUE(refuses(Status::InvalidArgument, {is("shared_mem", bytes + 1)},
                      [&] { stream.launch({1, 100, 1, bytes + 1}, Sums{{word.data()}}); }));
}

CASE(Refusals, OptionsOutsideTheLimitsNameTheFieldAndTheValue, "LIF-6") {
  const std::size_t shared = perch::Device().limits().max_shared_memory_per_block;
  const std::size_t huge = std::numeric_limits<std::size_t>::max();
  const std::vector<std::pair<LaunchOptions, std::string>> cases{
      {small.with_block_size(0), is("block_size", 0)},
      {small.with_block_size(1025), is("block_size", 1025)},
      {small.with_grid_size(0), is("grid_size", 0)},
      {small.with_grid_size(huge), is("grid_size", huge)},
      {small.with_input_queue_capacity(0), is("input_queue_capacity", 0)},
      {small.with_input_queue_capacity(huge), is("input_queue_capacity", huge)},
      {small.with_output_queue_capacity(0), is("output_queue_capacity", 0)},
      {small.with_output_queue_capacity(1048577), is("output_queue_capacity", 1048577)},
      {small.with_max_message_size(0), is("max_message_size", 0)},
      {small.with_max_message_size(3), is("max_message_size", 3)},
      {small.with_max_message_size(65537), is("max_message_size", 65537)},
      {small.with_shared_memory(shared), is("shared_memory_size", shared)},
      {small.with_shared_memory(huge), is("shared_memory_size", huge)},
      {small.with_lease(0ms), is("lease", 0)}};
  for (const auto& refused : cases) {
    EXPECT_TRUE(refuses(Status::InvalidArgument, {"'stamper'", refused.second},
                        [&] { return spawn_stamper(refused.first); }));
  }
  EXPECT_EQ(spawn_stamper().call(1U), (Stamp{1, 0, 0}));
}

CASE(Refusals, StateCountsAgainstSharedMemory, "LIF-6") {
  const perch::Device device;
  const std::size_t shared = device.limits().max_shared_memory_per_block;
  Wide wide{};
  wide.state.back() = 77;
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"state takes 16384", std::to_string(shared - 16384)},
                      [&] { return device.spawn("wide", wide, small.with_shared_memory(shared - 16384)); }));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"block_size is 256", "max_block_size"},
                      [&] { return device.spawn("wide", wide); }));
  EXPECT_EQ(device.spawn("wide", wide, small.with_shared_memory(shared - 16384 - 1024)).call(4095U), 77U);
}

CASE(Refusals, ANameIsUniqueAmongLiveKernels, "LIF-6") {
  const auto first = spawn_stamper();
  first.send(1U);
  EXPECT_TRUE(refuses(Status::DuplicateName, {"'stamper'"}, [] { return spawn_stamper(); }));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"name is empty"}, [] { return spawn_stamper(small, ""); }));
  EXPECT_EQ(first.receive(), (Stamp{1, 0, 0}));
  first.terminate();
  EXPECT_EQ(spawn_stamper().call(2U), (Stamp{2, 0, 0}));
}

CASE(Refusals, BlocksAndStatesMustMatchTheGrid, "LIF-6") {
  const LaunchOptions options = LaunchOptions::multi_block(3, 32);
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"2 states", "grid_size is 3"},
                      [&] { return perch::Device().spawn("stamper", std::vector<Stamper>(2), options); }));
  const auto kernel = spawn_stamper(options.without_auto_activate());
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"block is 3", "0 to 2"}, [&] { kernel.send_to(3, 1U); }));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"block is 3"}, [&] { return kernel.read_state(3); }));
}

CASE(Refusals, MemoryThatIsNotThereIsOutOfMemory, "DEV-6") {
  const perch::Device device;
  const std::size_t too_much = 2 * device.info().memory_bytes;
  EXPECT_TRUE(refuses(Status::OutOfMemory, {std::to_string(too_much)},
                      [&] { return perch::DeviceBuffer<char>(device, too_much); }));
  EXPECT_TRUE(refuses(Status::OutOfMemory, {"address space"},
                      [&] { return perch::DeviceBuffer<double>(device, (std::size_t{1} << 61U) + 1); }));
  EXPECT_EQ(perch::DeviceBuffer<char>(device, 100).size(), 100U);
}

CASE(Refusals, ACopysEndsMustBeEqual, "DEV-7") {
  const perch::Device device;
  perch::DeviceBuffer<std::uint32_t> buffer(device, 3);
  const std::vector<std::uint32_t> source(4);
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"16 bytes", "12"},
                      [&] { perch::Stream(device).copy(source, buffer); }));
}

CASE(Refusals, ADeviceThatIsNotThere, "DEV-2") {
  const int count = perch::Device::count();
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"index is " + std::to_string(count)},
                      [&] { return perch::Device(count); }));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"index is -1"}, [] { return perch::Device(-1); }));
}

CASE(Refusals, WithNoGpuTheErrorSaysSo, "DEV-3") {
  if (vendor().visible_devices_variable == nullptr) {
    EXPECT_GE(perch::Device::count(), 1);
    return;
  }
  in_own_process([] {
    setenv(vendor().visible_devices_variable, "-1", 1);  // NOLINT(concurrency-mt-unsafe)
    EXPECT_EQ(perch::Device::count(), 0);
    EXPECT_TRUE(perch::Device::all().empty());
    EXPECT_TRUE(refuses(Status::NoDevice, {"GPU", "kokkos"}, [] { return perch::Device(); }));
  });
}

}  // namespace
}  // namespace conformance
