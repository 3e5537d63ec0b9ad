// Builds a message-driven kernel from a handler and its options. This is the one place that knows which
// features exist.

#include "core/k2k/feature.hpp"
#include "core/k2k/layout.hpp"
#include "core/k2k/validate.hpp"
#include "core/kernel/directory.hpp"
#include "core/kernel/out_of_memory.hpp"
#include "core/kernel/validate.hpp"
#include "core/launch/channels.hpp"
#include "core/queue/layout.hpp"
#include "core/sched/scheduler_host.hpp"
#include "core/sched/validate.hpp"
#include "core/support/range.hpp"

namespace perch::detail {
namespace {

struct SpawnPlan {
  KernelLayout kernel;
  wire::RingShape ring{};  // This and `k2k` are zero without K2K.
  wire::K2kParams k2k{};
};

std::size_t shared_bytes_for_trace(const KernelDescriptor& descriptor) {
  if (descriptor.clock_probe == nullptr) return 0;
  const std::size_t pollers = descriptor.has_k2k ? wire::max_pollers_at_thread_scope : 0;
  return sizeof(wire::TraceShared) + pollers * sizeof(wire::MessageOrigin);
}

// Validates everything except that the grid fits the device, and lays out the kernel's memory.
SpawnPlan plan_spawn(Runtime& runtime, std::string_view name, const KernelDescriptor& descriptor,
                     const LaunchOptions& given) {
  const driver::Properties& device = runtime.properties();
  const EntryLimits entry = runtime.load(*descriptor.entry);
  SpawnPlan plan{{given}};
  auto& [options, queue, shared, max_blocks, channels, trace_shared] = plan.kernel;
  options.cooperative |= descriptor.scope == Scope::Grid;
  validate_grid(name, options, device.limits, entry);
  validate_k2k(name, options, descriptor);
  validate_scheduler(name, options, descriptor, device.info.warp_size);
  validate_resources(name, options, sizes_of(descriptor), device.limits);
  validate_rings(name, options, descriptor);
  if (options.cooperative) require_cooperative(name, device.capabilities);

  const std::size_t trace_bytes = shared_bytes_for_trace(descriptor);
  const std::size_t available =
      device.limits.max_shared_memory_per_block - entry.static_shared_bytes - trace_bytes;
  queue = lay_out_queues(sizes_of(descriptor), options, may_extend_packets(descriptor, options, available));
  FeatureBytes features;
  if (descriptor.has_k2k) {
    constexpr std::size_t spare_peers = 64;
    options.enable_k2k = true;
    options.max_peers = options.max_peers.value_or(device.info.multiprocessors + spare_peers);
    plan.ring = ring_shape_for(sizes_of(descriptor), options.inbox_capacity, queue.max_span_bytes);
    features.after_state = shared_bytes_for_k2k(descriptor, options, plan.ring);
  }
  if (options.scheduler.is_enabled()) features.work_queue = shared_bytes_for_scheduler(descriptor, options);
  shared = lay_out_shared(name, descriptor, options, queue, available, features);
  if (descriptor.has_k2k) plan.k2k = lay_out_k2k(descriptor, options, plan.ring, shared, available);
  if (trace_bytes > 0) {
    trace_shared = wire::round_up(shared.bytes, wire::max_alignment);
    shared.bytes = narrow(trace_shared + trace_bytes);
  }
  max_blocks = runtime.max_blocks(*descriptor.entry, plan.kernel.config());
  return plan;
}

// The grid's size must be known.
void plan_channels(Runtime& runtime, Entry& entry, KernelLayout& kernel) {
  const auto max_blocks = [&](const LaunchConfig& config) { return runtime.max_blocks(entry, config); };
  LaunchConfig config = kernel.config();
  kernel.channels = place_channels(runtime, entry, config, max_blocks);
  kernel.shared.bytes = narrow(config.shared_mem);
  kernel.max_blocks = max_blocks(config);
}

// Frees what destroyed kernels and ended routes still hold, so that a new kernel can have that memory.
void reclaim_memory() {
  reclaim_orphans();
  GraphLock lock(k2k_context().locks.graph);
  k2k_context().reconfigurer.reclaim_before_allocating(lock);
}

std::unique_ptr<K2kFeature> make_k2k(KernelInstance& instance, const SpawnPlan& plan) {
  const LaunchOptions& options = instance.options();
  return allocate_or_explain([&] { return std::make_unique<K2kFeature>(instance, plan.k2k, plan.ring); },
                             [&] {
                               return concat("kernel '", instance.name(), "': its own inboxes need ",
                                             instance.mailboxes().size() * plan.k2k.own_ring_bytes,
                                             " bytes of device memory, with grid_size ", options.grid_size,
                                             ", cluster_size ", options.cluster_size, ", inbox_capacity ",
                                             options.inbox_capacity, " and messages of ", plan.ring.max_bytes,
                                             " bytes; lower one of those");
                             });
}

std::unique_ptr<SchedulerHost> make_scheduler(const KernelInstance& instance) {
  const LaunchOptions& options = instance.options();
  return allocate_or_explain(
      [&] { return std::make_unique<SchedulerHost>(instance); },
      [&] {
        const wire::SchedulerParams params =
            lay_out_scheduler(instance.descriptor(), options, instance.runtime().properties().info.warp_size);
        return concat("kernel '", instance.name(), "': its work queues need ",
                      scheduler_bytes(instance.descriptor(), options, params),
                      " bytes of device memory, with grid_size ", options.grid_size, " and pool_capacity ",
                      options.scheduler.pool_capacity,
                      instance.descriptor().has_joins
                          ? concat(" and join_capacity ", options.scheduler.join_capacity)
                          : "",
                      "; lower one of those");
      });
}

}  // namespace

std::uint64_t max_grid_size(Runtime& runtime, const KernelDescriptor& descriptor,
                            const LaunchOptions& options) {
  return plan_spawn(runtime, descriptor.entry->name, descriptor, options.with_grid_size(fill_device))
      .kernel.max_blocks;
}

std::shared_ptr<KernelInstance> spawn(Runtime& runtime, std::string_view name,
                                      const KernelDescriptor& descriptor, std::span<const std::byte> states,
                                      const LaunchOptions& options) {
  const DriverUse use;
  runtime.require_usable();
  const Range range(concat("perch: spawn ", name));
  reclaim_memory();
  if (name.empty())
    raise(Status::InvalidArgument, "a kernel's name is empty, but must be unique and not empty");
  SpawnPlan plan = plan_spawn(runtime, name, descriptor, options);
  plan.kernel.options.grid_size =
      width_within(name, "grid_size", plan.kernel.config(), plan.kernel.max_blocks);
  plan_channels(runtime, *descriptor.entry, plan.kernel);

  auto instance = make_fork_safe<KernelInstance>(runtime, name, descriptor, plan.kernel, states);
  if (descriptor.has_k2k) instance->add_peers(make_k2k(*instance, plan));
  if (options.scheduler.is_enabled()) instance->add_feature(make_scheduler(*instance));
  runtime.residency().admit(*instance);
  if (PeerFeature* const peers = instance->peers()) peers->enrol();
  add_to_directory(instance);
  if (options.auto_activate) activate(*instance);
  return instance;
}

std::vector<WorkMetrics> work_metrics_of(const KernelInstance& instance) {
  require_not_forked();
  // The scheduler is the last feature that `spawn` adds.
  return static_cast<const SchedulerHost&>(*instance.features().back()).work_metrics();
}

}  // namespace perch::detail
