// Turns a user's launch into one for the driver: it checks the launch, sizes its grid, picks its kernel and
// fills in that kernel's argument.

#include "core/launch/channels.hpp"
#include "core/launch/stream_state.hpp"
#include "core/launch/validate.hpp"

namespace perch {
namespace detail {
namespace {

void load_and_validate(Runtime& runtime, Entry& entry, const LaunchConfig& config) {
  validate(entry.name, config, runtime.properties().limits, runtime.load(entry));
}

// Loads the kernel for a launch of which only one block or cluster has to fit at a time.
void prepare(Runtime& runtime, Entry& entry, const LaunchConfig& config) {
  load_and_validate(runtime, entry, config);
  if (config.cluster_dim == Dim3()) return;
  LaunchConfig one_cluster = config;
  one_cluster.grid_dim = config.cluster_dim;
  static_cast<void>(
      width_within(entry.name, "cluster_dim.x", one_cluster, runtime.max_blocks(entry, config)));
}

LaunchParams params_for(const LaunchConfig& config, std::uint64_t extent) {
  return {extent, static_cast<std::uint32_t>(config.shared_mem)};
}

void launch_plain(StreamState& stream, const LaunchConfig& config, const LaunchRequest& request) {
  prepare(stream.runtime(), request.plain, config);
  if (config.grid_dim.x == 0) return;
  driver::Launch launch{&request.plain, config, request.argument, request.plain.name};
  // Code for a GPU that predates clusters also lacks the instruction that waits for the previous launch.
  launch.overlapped = request.is_overlapped && stream.runtime().load(request.plain).predates_clusters == 0;
  stream.enqueue(launch);
}

// `config` has the logical grid for the extent's largest value.
void launch_grid_stride(StreamState& stream, LaunchConfig config, const LaunchRequest& request,
                        const LaunchExtent& extent) {
  Entry& entry = *request.grid_stride;
  GridStrideParams params{request.params, extent, static_cast<std::uint32_t>(config.grid_dim.y),
                          static_cast<std::uint32_t>(config.grid_dim.z)};
  // Even under a ceiling of zero, one block has to check the live extent.
  config.grid_dim.x = std::max(config.grid_dim.x, config.cluster_dim.x);
  prepare(stream.runtime(), entry, config);
  if (config.cluster_dim == Dim3())
    config.grid_dim =
        std::clamp<std::uint64_t>(stream.max_blocks(entry, config), 1, config.grid_dim.volume());
  if (!extent.is_exact()) params.error_sink = {stream.error_slot(), &entry};

  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the kernel reads only the bytes that are copied.
  alignas(max_argument_alignment) std::array<std::byte, max_argument_bytes> argument;
  const auto* const end_of_body = reinterpret_cast<const std::byte*>(&request.params);
  std::memcpy(std::copy(request.argument, end_of_body, argument.data()), &params, sizeof params);
  stream.enqueue(driver::Launch{&entry, config, argument.data(), entry.name});
  if (!extent.is_exact()) stream.mark_launch();
}

}  // namespace
}  // namespace detail

void Stream::launch(LaunchConfig config, const detail::LaunchRequest& request) {
  const detail::DriverUse use;
  detail::StreamState& stream = state();
  const Limits& limits = stream.runtime().properties().limits;
  const std::string_view name = request.plain.name;
  detail::validate_shape(name, config, limits);
  detail::validate_width(name, config, limits);
  if (config.grid_dim.x == fill_device) {
    detail::load_and_validate(stream.runtime(), request.plain, config);
    config.grid_dim.x = stream.resident_width(request.plain, config);
  }
  request.params = detail::params_for(config, config.grid_dim.x * config.block_dim.x);
  if (request.grid_stride == nullptr || config.grid_dim.x == 0 || detail::is_physical(config, limits))
    detail::launch_plain(stream, config, request);
  else
    detail::launch_grid_stride(stream, config, request, LaunchExtent::exact(request.params.extent));
}

void Stream::launch_over(const LaunchExtent& extent, LaunchConfig config,
                         const detail::LaunchRequest& request) {
  const detail::DriverUse use;
  detail::StreamState& stream = state();
  const Limits& limits = stream.runtime().properties().limits;
  const std::string_view name = request.plain.name;
  detail::validate_shape(name, config, limits);
  config.grid_dim.x = detail::width_for(name, config, extent);
  if (config.cluster_dim != Dim3()) detail::validate_width(name, config, limits);
  request.params = detail::params_for(config, extent.max());
  if (extent.is_exact() && (config.grid_dim.x == 0 || detail::is_physical(config, limits)))
    detail::launch_plain(stream, config, request);
  else
    detail::launch_grid_stride(stream, config, request, extent);
}

void Stream::launch_cooperative(LaunchConfig config, detail::Entry& entry, const std::byte* argument,
                                detail::CooperativeParams& params) {
  const detail::DriverUse use;
  detail::StreamState& stream = state();
  detail::Runtime& runtime = stream.runtime();
  const detail::driver::Properties& device = runtime.properties();
  detail::require_cooperative(entry.name, device.capabilities);
  if (!device.capabilities.cooperative_capture && stream.is_captured()) {
    detail::raise(
        Status::Unsupported, "kernel '", entry.name,
        "' is cooperative and its stream is being captured, but this device's `cooperative_capture` "
        "capability is false; launch it outside the capture, or record it in a perch::Graph");
  }
  detail::validate_shape(entry.name, config, device.limits);
  detail::load_and_validate(runtime, entry, config);
  config.grid_dim.x = stream.cooperative_width(entry, config);
  if (config.grid_dim.x == 0) return;

  params.launch = detail::params_for(config, config.grid_dim.x * config.block_dim.x);
  params.channels = detail::place_channels(
      runtime, entry, config, [&](const LaunchConfig& larger) { return stream.max_blocks(entry, larger); });
  const std::uint64_t blocks = config.grid_dim.volume();
  const std::size_t channels_at =
      detail::wire::round_up(detail::GridWorkspace::bytes_for(blocks), detail::channel_alignment);
  params.workspace =
      stream.workspace_of(channels_at + (params.channels.is_shared ? 0 : blocks * entry.channel_bytes));
  params.channels.regions = reinterpret_cast<std::byte*>(params.workspace) + channels_at;
  params.coresidency_ticks = runtime.coresidency_ticks(detail::coresidency_timeout);
  if (params.coresidency_ticks > 0) params.error_sink = {stream.error_slot(), &entry};
  stream.enqueue(detail::driver::Launch{&entry, config, argument, entry.name, false, true});
  stream.mark_launch();
}

std::uint64_t Device::max_grid_size(detail::Entry& entry, const LaunchConfig& config) const {
  const detail::DriverUse use;
  LaunchConfig one_cluster = config;
  one_cluster.grid_dim = config.cluster_dim;
  detail::validate_shape(entry.name, one_cluster, limits());
  detail::load_and_validate(runtime(), entry, config);
  return runtime().max_blocks(entry, config);
}

}  // namespace perch
