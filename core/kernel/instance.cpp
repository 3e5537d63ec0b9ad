// Allocates and launches a message-driven kernel, and reads what its blocks report.
#include "core/kernel/instance.hpp"

#include <ranges>

#include "core/kernel/out_of_memory.hpp"
#include "core/launch/launch_error.hpp"
#include "core/support/process.hpp"
#include "core/support/range.hpp"

namespace perch::detail {
namespace {

// A batch's fixed costs, two reads and a fence across the bus, are a tenth of this when the bus is busy.
constexpr std::chrono::microseconds batch_length{100};
// If launches block, the manager cannot ask an idle kernel to leave, so it leaves by itself after this long.
constexpr std::chrono::microseconds unwatched_idle_limit{50};

}  // namespace

KernelInstance::KernelInstance(Runtime& runtime, std::string_view name, const KernelDescriptor& descriptor,
                               const KernelLayout& layout, std::span<const std::byte> states)
    : runtime_(runtime),
      pacing_(Pacing::of(layout.options.wait_policy, runtime.tuning().host_spins)),
      name_(name),
      descriptor_(descriptor),
      layout_(layout),
      mailbox_config_{layout_.queue, descriptor.signatures, sizes_of(descriptor),
                      runtime.tuning().wakes_blocks} {
  const std::size_t blocks = options().grid_size;
  const std::size_t state_bytes = descriptor.state_bytes;
  if (const std::size_t given = states.size() / state_bytes; given != 1 && given != blocks) {
    raise(Status::InvalidArgument, "kernel '", name, "': ", given, " states were given, but grid_size is ",
          blocks, "; give one for all blocks, or one for each");
  }

  const std::size_t mailbox_count = ServingBlocks(descriptor, options()).count;
  const std::size_t stride = wire::checkpoint_stride(state_bytes);
  const wire::QueueLayout& queue = layout.queue;
  const auto allocate_queues = [&] {
    queues_ = Allocation(runtime, MemoryKind::Coherent, mailbox_count, queue.bytes);
    for (std::size_t block = 0; block < mailbox_count; ++block)
      mailboxes_.push_back(std::make_unique<Mailbox>(mailbox_config_, &queues_.bytes()[block * queue.bytes]));
  };
  allocate_or_explain(allocate_queues, [&] {
    return concat("kernel '", name, "': its queues need ", mailbox_count * queue.bytes,
                  " bytes of pinned host memory, with grid_size ", blocks, ", input_queue_capacity ",
                  queue.input_capacity, ", output_queue_capacity ", queue.output_capacity,
                  " and max_message_size ", queue.max_span_bytes, "; lower one of those");
  });
  borrow_call_pools();
  if (descriptor.clock_probe != nullptr) start_tracing();
  checkpoints_ = Allocation(runtime, MemoryKind::Device, blocks, stride);
  if (descriptor.scope == Scope::Grid)
    workspace_ =
        Allocation(runtime, MemoryKind::Device, 1, GridWorkspace::bytes_for(blocks) + queue.message_stride);
  channels_ = Allocation(runtime, MemoryKind::Device, descriptor.entry->channel_bytes, blocks);
  stream_ = runtime.make_stream(priority());

  std::vector<std::byte> image(checkpoints_.bytes().size());
  for (std::size_t block = 0; block < blocks; ++block) {
    std::ranges::copy(states.subspan(block * state_bytes % states.size(), state_bytes),
                      &image[block * stride + sizeof(wire::BlockCheckpoint)]);
  }
  runtime.copy_now(image, checkpoints_.bytes().data());
}

KernelInstance::~KernelInstance() {
  lifecycle_.detach();
  runtime_.residency().evict(*this);
  if (peers_ != nullptr) peers_->withdraw(has_open_call() ? std::move(queues_) : Allocation());
  // The stream goes first, so that the device is idle for the frees if this was its last kernel.
  stream_.reset();
}

void KernelInstance::borrow_call_pools() {
  for (const wire::CallShape shape : descriptor_.call_shapes) {
    BorrowedCallPool& pool = call_pools_.emplace_back();
    if (shape.kind == wire::CallShape::Kind::NoServerCall) continue;
    const bool is_stream = shape.kind == wire::CallShape::Kind::Stream;
    const std::size_t items = is_stream ? options().reply_stream_capacity.value_or(1) : 1;
    const CallPool::Config config{&runtime_, narrow(options().output_queue_capacity), shape.item_bytes,
                                  static_cast<std::uint16_t>(std::countr_zero(items)), is_stream};
    allocate_or_explain([&] { pool = borrow_call_pool(config); },
                        [&] {
                          return concat(
                              "kernel '", name_, "': a ServerCall needs ", config.slots * config.slot_bytes(),
                              " bytes of pinned host memory, with output_queue_capacity ", config.slots,
                              " and reply_stream_capacity ", items, "; lower one of those");
                        });
  }
}

void KernelInstance::start_tracing() {
  const std::size_t capacity = options().trace_capacity.value_or(1);
  const auto allocate = [&] {
    trace_recorder_ = std::make_unique<TraceRecorder>(runtime_, descriptor_.clock_probe, mailboxes_.size(),
                                                      capacity, layout_.trace_shared);
  };
  allocate_or_explain(allocate, [&] {
    return concat("kernel '", name_, "': its trace needs ",
                  mailboxes_.size() * capacity * sizeof(wire::TraceSlot),
                  " bytes of pinned host memory, with grid_size ", options().grid_size,
                  " and trace_capacity ", capacity, "; lower one of those");
  });
  for (const auto& mailbox : mailboxes_) mailbox->keep_send_times(capacity + options().input_queue_capacity);
}

int KernelInstance::priority() const {
  const driver::Properties& device = runtime_.properties();
  if (!options().priority) return device.default_priority;
  const int levels = device.lowest_priority - device.highest_priority + 1;
  return device.lowest_priority - *options().priority * levels / 256;
}

void KernelInstance::read_states(std::size_t first, std::size_t count,
                                 FunctionRef<void(std::span<const std::byte>)> each) const {
  const std::size_t stride = wire::checkpoint_stride(descriptor_.state_bytes);
  std::vector<std::byte> image(count * stride);
  runtime_.copy_now(checkpoints_.bytes().subspan(first * stride, image.size()), image.data(), stream_.get());
  for (std::size_t block = 0; block < count; ++block)
    each(std::span(image).subspan(block * stride + sizeof(wire::BlockCheckpoint), descriptor_.state_bytes));
}

void KernelInstance::launch(std::uint64_t epoch, Clock::duration lease) {
  const driver::Properties& device = runtime_.properties();
  wire::KernelParams argument{};
  argument.queues = queues_.bytes().data();
  argument.checkpoints = checkpoints_.bytes().data();
  argument.queue = mailbox_config_.layout;
  argument.shared = layout_.shared;
  argument.epoch = epoch;
  argument.lease_ticks = runtime_.to_ticks(lease);
  argument.overrun_ticks = runtime_.to_ticks(options().lease);
  argument.idle_ticks = runtime_.to_ticks(device.launches_block ? unwatched_idle_limit : forever);
  argument.batch_ticks = runtime_.to_ticks(std::min<std::chrono::nanoseconds>(batch_length, options().lease));
  argument.workspace = reinterpret_cast<GridWorkspace*>(workspace_.bytes().data());
  argument.channels = layout_.channels;
  argument.channels.regions = channels_.bytes().data();
  argument.coresidency_ticks =
      runtime_.coresidency_ticks(has_entered(1) ? LaunchOptions{}.lease : coresidency_timeout);
  for (const auto& feature : features_) feature->add_params(argument);
  launched_epoch_ = epoch;
  if (trace_recorder_) {
    argument.trace = trace_recorder_->begin_epoch();
    // The manager ends an epoch a little before its lease does.
    lease_due_at_ = lease == forever ? Clock::time_point::max() : Clock::now() + lease / 2;
  }
  const Range range("perch: launch " + name_);
  // A query looks the kernel up, so it throws if the module has unregistered it. A launch may use a handle
  // that would dangle.
  if (descriptor_.entry->is_unloading) [[unlikely]]
    static_cast<void>(driver::occupancy(runtime_.ordinal(), *descriptor_.entry, 1, 0));
  // A module stops waiting for this call after a second, so only a first launch touches the Entry after it.
  const bool is_first = !has_run();
  driver::launch(*stream_,
                 {descriptor_.entry, layout_.config(), reinterpret_cast<const std::byte*>(&argument), name_,
                  true, options().cooperative});
  await_replay(device, *stream_);
  if (is_first) runtime_.has_run(*descriptor_.entry) = true;
}

std::uint64_t KernelInstance::messages_in_doubt(const Mailbox& mailbox) const {
  if (ended_status() != Status::DeviceLost || mailbox.read(&wire::BlockStatus::left) >= launched_epoch_)
    return 0;
  const wire::TrapSite trap{mailbox.read(&wire::BlockStatus::trap)};
  return trap.knowledge() >= wire::TrapSite::Knowledge::Progress ? trap.started()
                                                                 : std::numeric_limits<std::uint64_t>::max();
}

void KernelInstance::hand_back(FunctionRef<void(const UnhandledView&)> visit) {
  const std::scoped_lock lock(hand_back_mutex_);
  if (has_handed_back_) return;
  for (std::size_t block = 0; block < mailboxes_.size(); ++block) {
    const wire::TrapSite trap{mailbox(block).read(&wire::BlockStatus::trap)};
    const std::uint64_t doubtful = messages_in_doubt(mailbox(block));
    std::uint64_t offset = 0;
    mailbox(block).for_each_unhandled([&](std::uint32_t type, std::span<const std::byte> message) {
      const bool has_trapped =
          trap.knowledge() == wire::TrapSite::Knowledge::Message && offset == trap.offset();
      const bool in_doubt = offset++ < doubtful;
      visit({message, type, block, in_doubt, {}, has_trapped});
    });
  }
  hand_back_from_features(visit);
  has_handed_back_ = true;
}

void KernelInstance::hand_back_from_features(FunctionRef<void(const UnhandledView&)> visit) {
  if (Runtime::is_exiting()) return;
  for (const BorrowedCallPool& pool : call_pools_) {
    if (pool) pool->stop_all(ended_status());
  }
  // A later feature takes its work from the earlier ones, so it holds the older work.
  for (const auto& feature : features_ | std::views::reverse) feature->hand_back(visit);
}

ResidentTraits KernelInstance::traits() const {
  // The shortest watchdog, that of Windows, allows two seconds. An unlimited lease is refused instead.
  constexpr std::chrono::nanoseconds longest_under_watchdog = std::chrono::seconds(1);
  const bool is_capped = !runtime_.properties().capabilities.unlimited_leases && options().lease != forever;
  return {.lease = is_capped ? std::min(options().lease, longest_under_watchdog) : options().lease,
          .share = {static_cast<double>(options().grid_size) / static_cast<double>(layout_.max_blocks),
                    options().cooperative},
          .is_event_driven = options().mode == KernelMode::EventDriven,
          .is_elevated = priority() < runtime_.properties().default_priority,
          .has_peers = peers_ != nullptr,
          .has_features = !features_.empty(),
          .coverage = static_cast<double>(options().grid_size) / runtime_.properties().info.multiprocessors,
          .idle_timeout = options().idle_timeout,
          .stall_timeout = options().stall_timeout,
          .entry = descriptor_.entry,
          .identity = this};
}

// ---- What the blocks report ----

bool KernelInstance::has_work() const {
  return std::ranges::any_of(mailboxes_, &Mailbox::has_work) ||
         std::ranges::any_of(features_, &Feature::has_work);
}

bool KernelInstance::has_internal_work() const {
  return std::ranges::any_of(
      features_, [&](const auto& feature) { return feature.get() != peers_ && feature->has_work(); });
}

std::uint64_t KernelInstance::progress() const {
  std::uint64_t sum = 0;
  for (const auto& mailbox : mailboxes_) sum += mailbox->handled();
  for (const auto& feature : features_) sum += feature->progress();
  return sum;
}

void KernelInstance::probe(Probes probes, KernelSnapshot& facts) {
  if (probes.activity) {
    facts.traffic = peers_ != nullptr ? peers_->handled() : 0;
    for (const auto& mailbox : mailboxes_) facts.traffic += mailbox->sent();
    facts.has_work = has_work();
  }
  facts.is_stalled = probes.stall && peers_ != nullptr && peers_->is_stalled(facts.epoch);
  facts.is_between_handlers = probes.handlers && is_between_handlers(facts.epoch);
  facts.has_unreported_work = probes.handlers && has_unreported_work(facts.epoch);
  if (probes.gap) facts.gap = latest_gap();
  facts.has_off_device_senders = probes.senders && peers_ != nullptr && peers_->has_off_device_senders();
  if (probes.senders && peers_ != nullptr) facts.senders = peers_->local_senders();
}

bool KernelInstance::is_between_handlers(std::uint64_t epoch) {
  if (due_epoch_ != epoch) {
    if (std::ranges::none_of(mailboxes_, &Mailbox::has_work)) return true;
    due_epoch_ = epoch;
    handled_when_due_.clear();
    for (const auto& mailbox : mailboxes_) handled_when_due_.push_back(mailbox->handled());
  }
  for (std::size_t block = 0; block < handled_when_due_.size(); ++block) {
    if (mailbox(block).has_work() && mailbox(block).handled() == handled_when_due_[block]) return false;
  }
  return true;
}

// A scheduler counts its peers' messages among its items. Without one, a block says when it has nothing to
// run, and takes that back before it runs anything.
bool KernelInstance::has_unreported_work(std::uint64_t epoch) const {
  if (options().scheduler.is_enabled()) return has_internal_work();
  return peers_ != nullptr && !peers_->is_stalled(epoch);
}

// The gap lasts from when the last block left until the last one came back. Each time has only 32 bits, so it
// is taken relative to one of them.
Clock::duration KernelInstance::latest_gap() const {
  const std::uint64_t origin = mailbox(0).read(&wire::BlockStatus::absence);
  const auto relative = [&](std::uint64_t ticks) -> std::int64_t {
    return static_cast<std::int32_t>(static_cast<std::uint32_t>(ticks - origin));
  };
  std::int64_t left_at = relative(origin >> 32U);
  std::int64_t entered_at = 0;
  for (const auto& mailbox : mailboxes_) {
    const std::uint64_t absence = mailbox->read(&wire::BlockStatus::absence);
    left_at = std::max(left_at, relative(absence >> 32U));
    entered_at = std::max(entered_at, relative(absence));
  }
  return runtime_.from_ticks(static_cast<std::uint64_t>(std::max<std::int64_t>(entered_at - left_at, 0)));
}

std::optional<Error> KernelInstance::reported_failure(bool is_resident) const {
  // Once any epoch has passed the co-residency check, the grid is known to fit. A later failure of the check
  // means only that another kernel had part of the device.
  if (!is_resident && descriptor_.scope == Scope::Grid &&
      mailbox(0).read(&wire::BlockStatus::incomplete) != 0 && !has_entered(1))
    return incomplete_grid(name_, options().grid_size);
  for (const auto& feature : features_) {
    if (std::optional<Error> error = feature->failure()) return error;
  }
  return std::nullopt;
}

std::string KernelInstance::describe_trap() const {
  for (const auto& mailbox : mailboxes_) {
    const wire::TrapSite trap{mailbox->read(&wire::BlockStatus::trap)};
    if (trap.knowledge() == wire::TrapSite::Knowledge::None) continue;
    const std::string message =
        trap.knowledge() == wire::TrapSite::Knowledge::Message
            ? concat("its message ", mailbox->handled() + trap.offset(), " from the host")
            : "a message";
    return concat("; kernel '", name_, "' trapped in block ", trap.block(), " on ", message, ", of type ",
                  descriptor_.type_ids[trap.type()].message->name);
  }
  return {};
}

// ---- Control ----

// A request for an earlier epoch only hands the GPU to a successor that is queued.
void KernelInstance::note_gap(std::uint64_t control) {
  if (control < wire::leave(launched_epoch_)) return;
  trace_recorder_->note_gap(state() == KernelState::Deactivated                    ? GapReason::Deactivated
                            : is_yielded()                                         ? GapReason::Yielded
                            : parked_ && options().mode == KernelMode::EventDriven ? GapReason::Idle
                            : Clock::now() >= lease_due_at_.load()                 ? GapReason::LeaseEnded
                                                                                   : GapReason::AskedToLeave);
}

std::vector<SpinLock*> KernelInstance::queue_locks() const {
  std::vector<SpinLock*> locks;
  for (const auto& mailbox : mailboxes_) locks.insert(locks.end(), {&mailbox->senders, &mailbox->receivers});
  for (const BorrowedCallPool& pool : call_pools_) {
    if (pool) locks.push_back(&pool->lock);
  }
  return locks;
}

[[gnu::noinline]] void KernelInstance::wake(bool may_launch) {
  ResidencyManager& residency = runtime_.residency();
  if (!may_launch) return residency.wake();
  const DriverUse use(std::nothrow);
  if (use && driver::may_try_launch(runtime_.ordinal())) return residency.launch_or_wake(*this);
  residency.wake();
}

// The order is that of the handshake: the flag, then the locks, then the queues.
ParkResult KernelInstance::park() {
  parked_ = true;
  const bool is_sending = has_sender();
  if (has_work()) return ParkResult::HasWork;
  return is_sending ? ParkResult::Sending : ParkResult::Idle;
}

}  // namespace perch::detail
