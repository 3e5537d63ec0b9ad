// See actor.hpp.
#include "core/actor.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/layout.hpp"
#include "core/raise.hpp"
#include "core/range.hpp"
#include "core/runtime.hpp"
#include "core/validate.hpp"

namespace perch::detail {
namespace {

// A turn's fixed costs, two reads and a fence across the bus, are a tenth of this when the bus is busy.
constexpr std::chrono::microseconds turn_length{100};
// Where launches block, the keeper cannot ask an idle kernel to leave, so it leaves by itself after this
// long.
constexpr std::chrono::microseconds unwatched_idle_limit{50};
// How often an idle block with K2K or the scheduler reads its doorbell, and reports its letters.
constexpr std::chrono::microseconds check_in_interval{8};
// For an idle scheduler warp that shares the host's cores.
constexpr std::chrono::microseconds longest_nap{500};
// Reading the clock holds up the next poll. This many take a few microseconds.
constexpr std::uint32_t polls_between_looks = 24;

std::uint64_t to_ticks(std::chrono::nanoseconds length, const DeviceInfo& device) {
  const double ticks =
      std::chrono::duration<double>(length).count() * static_cast<double>(device.ticks_per_second);
  const auto most = static_cast<double>(wire::unlimited_ticks);
  return length == forever ? wire::unlimited_ticks
                           : static_cast<std::uint64_t>(std::ceil(std::min(ticks, most)));
}

std::string checked_name(std::string_view name) {
  if (name.empty())
    raise(Status::InvalidArgument, "a kernel's name is empty, but must be unique and not empty");
  return std::string(name);
}

}  // namespace

Fitting::Fitting(Runtime& runtime, std::string_view name, const Blueprint& blueprint,
                 const LaunchOptions& given) {
  const driver::Properties& device = runtime.properties();
  const EntryLimits entry = runtime.load(*blueprint.entry);
  options = validated(name, given, blueprint, device.limits, device.info.warp_size, entry);
  if (options.cooperative) require_cooperative(name, device.capabilities);
  queue = lay_out_queues(blueprint.extents, options);
  const std::size_t available = device.limits.max_shared_memory_per_block - entry.static_shared_bytes;
  if (options.enable_k2k) {
    constexpr std::size_t spare_peers = 64;
    options.max_peers = options.max_peers.value_or(device.info.multiprocessors + spare_peers);
    ring = ring_shape_for(blueprint.extents, options.inbox_capacity, queue.max_run_bytes);
  }
  shared = lay_out_shared(name, blueprint, options, queue, available,
                          options.enable_k2k ? shared_bytes_for_k2k(blueprint, options, ring) : 0);
  if (options.enable_k2k) {
    post = lay_out_post(blueprint, options, ring, shared, available);
    post.polls = device.shares_host_cores ? 1 : polls_between_looks;
    post.check_in_ticks = to_ticks(check_in_interval, device.info);
  }
  if (options.scheduler.is_enabled()) {
    const std::chrono::nanoseconds poll_interval(options.scheduler.poll_interval_ns);
    shop = lay_out_shop(blueprint, options, device.info.warp_size);
    shop.check_in_ticks = to_ticks(check_in_interval, device.info);
    shop.poll_ticks = to_ticks(poll_interval, device.info);
    // A sleep can last twice as long as it should.
    shop.nap_ns = static_cast<std::uint32_t>(std::min(poll_interval, options.lease).count() / 4);
    // A nap frees the issue slots that a busy warp could use, but takes a while to end.
    shop.looks_before_napping = device.shares_host_cores ? 0 : 256;
    shop.worker_nap_ns = device.shares_host_cores ? 200'000 : 200;
    shop.longest_nap_ticks = device.shares_host_cores ? to_ticks(longest_nap, device.info) : 0;
  }
  room = runtime.room().blocks(*blueprint.entry, config());
}

std::uint64_t max_grid_size(Runtime& runtime, const Blueprint& blueprint, const LaunchOptions& options) {
  return Fitting(runtime, blueprint.entry->name, blueprint, options.with_grid_size(fill_device)).room;
}

Actor::Actor(Runtime& runtime, std::string_view name, const Blueprint& blueprint,
             std::span<const std::byte> states, const LaunchOptions& options)
    : runtime_(runtime),
      name_(checked_name(name)),
      blueprint_(blueprint),
      fitting_(runtime, name, blueprint, options),
      postal_{fitting_.queue, blueprint.signatures, blueprint.extents, runtime.properties().shares_host_cores,
              blueprint.has_k2k} {
  const std::size_t blocks = width_within(name, "grid_size", fitting_.config(), fitting_.room);
  fitting_.options.grid_size = blocks;
  if (const std::size_t given = states.size() / blueprint.state_bytes; given != 1 && given != blocks) {
    raise(Status::InvalidArgument, "kernel '", name, "': ", given, " states were given, but grid_size is ",
          blocks, "; give one for all blocks, or one for each");
  }

  const bool is_grid = blueprint.scope == Scope::Grid;
  const std::size_t ports = is_grid ? 1 : blocks;
  queues_ = Allocation(runtime, MemoryKind::Coherent, ports, postal_.layout.bytes);
  ledges_ = Allocation(runtime, MemoryKind::Device, blocks, wire::ledge_stride(blueprint.state_bytes));
  if (is_grid)
    commons_ = Allocation(runtime, MemoryKind::Device, 1,
                          Commons::bytes_for(blocks) + postal_.layout.message_stride);
  stream_ = runtime.make_stream(priority());
  for (std::size_t port = 0; port < ports; ++port) {
    mailboxes_.push_back(std::make_unique<Mailbox>(postal_, &queues_.bytes()[port * postal_.layout.bytes]));
  }
  upload(states);
  if (blueprint.has_k2k) station_ = std::make_unique<Station>(*this, fitting_.post, fitting_.ring);
  if (fitting_.options.scheduler.is_enabled()) workshop_ = std::make_unique<Workshop>(*this, fitting_.shop);
}

Actor::~Actor() {
  runtime_.keeper().evict(*this);
  if (station_) exchange().withdraw(*station_, has_open_call() ? std::move(queues_) : Allocation());
  // Nothing is freed then, and a thread that is stuck in the driver must not hold up the exit.
  if (Runtime::is_exiting()) return;
  const StepOff once_for_all_frees;
  stream_.reset();
  queues_ = {};
  ledges_ = {};
  commons_ = {};
  station_.reset();
  workshop_.reset();
}

int Actor::priority() const {
  const driver::Properties& device = runtime_.properties();
  if (!options().priority) return device.default_priority;
  const int levels = device.lowest_priority - device.highest_priority + 1;
  return device.lowest_priority - *options().priority * levels / 256;
}

bool Actor::is_elevated() const { return priority() < runtime_.properties().default_priority; }

void Actor::upload(std::span<const std::byte> states) {
  const std::size_t bytes = blueprint_.state_bytes;
  std::vector<std::byte> image(ledges_.bytes().size());
  for (std::size_t block = 0; block < options().grid_size; ++block) {
    std::ranges::copy(states.subspan(block * bytes % states.size(), bytes),
                      &image[block * wire::ledge_stride(bytes) + sizeof(wire::Ledge)]);
  }
  runtime_.copy_now(image, ledges_.bytes().data());
}

void Actor::read_states(std::size_t first, std::size_t count,
                        FunctionRef<void(std::span<const std::byte>)> each) const {
  const std::size_t stride = wire::ledge_stride(blueprint_.state_bytes);
  std::vector<std::byte> image(count * stride);
  {
    const HostWait waiting(runtime_.keeper());
    driver::copy(*stream_, ledges_.bytes().subspan(first * stride, image.size()), image.data());
    driver::synchronize(*stream_);
  }
  for (std::size_t block = 0; block < count; ++block) {
    each(std::span(image).subspan(block * stride + sizeof(wire::Ledge), blueprint_.state_bytes));
  }
}

void Actor::launch(std::uint64_t term) const {
  const driver::Properties& device = runtime_.properties();
  const wire::Term argument{
      .queues = queues_.bytes().data(),
      .ledges = ledges_.bytes().data(),
      .queue = postal_.layout,
      .shared = fitting_.shared,
      .number = term,
      .lease_ticks = to_ticks(options().lease, device.info),
      .idle_ticks = to_ticks(device.launches_block ? unwatched_idle_limit : forever, device.info),
      .turn_ticks = to_ticks(std::min<std::chrono::nanoseconds>(turn_length, options().lease), device.info),
      .commons = reinterpret_cast<Commons*>(commons_.bytes().data()),
      .roll_call_ticks =
          runtime_.room().roll_call_ticks(has_entered(1) ? LaunchOptions{}.lease : roll_call_patience),
      .post = station_ ? station_->post() : wire::Post{},
      .shop = workshop_ ? workshop_->shop() : wire::Shop{}};
  const Range range("perch: launch " + name_);
  driver::launch(*stream_,
                 {blueprint_.entry, fitting_.config(), reinterpret_cast<const std::byte*>(&argument), name_,
                  true, options().cooperative});
  if (device.replays_launches) driver::synchronize(*stream_);
  has_run() = true;
}

std::atomic<bool>& Actor::has_run() const { return runtime_.has_run(*blueprint_.entry); }

void Actor::check_health() const { static_cast<void>(driver::done(*stream_)); }

bool Actor::has_open_call() const {
  return station_ && std::ranges::any_of(mailboxes_, &Mailbox::has_open_call);
}

std::uint64_t Actor::traffic() const {
  std::uint64_t sum = station_ ? station_->total(&wire::Bulletin::handled) : 0;
  for (const auto& mailbox : mailboxes_) sum += mailbox->sent();
  return sum;
}

bool Actor::has_work() const {
  return std::ranges::any_of(mailboxes_, &Mailbox::has_work) || (station_ && station_->has_letters()) ||
         (workshop_ && workshop_->has_work());
}

bool Actor::is_idle() const { return station_ ? exchange().is_idle(*station_) : !has_work(); }

bool Actor::has_sender() const {
  return std::ranges::any_of(mailboxes_, [](const auto& mailbox) { return mailbox->senders.is_held(); });
}

bool Actor::all_reached(std::uint64_t wire::Report::* field, std::uint64_t term) const {
  return std::ranges::all_of(mailboxes_, [&](const auto& mailbox) { return mailbox->read(field) >= term; });
}

void Actor::set_control(std::uint64_t control) const {
  for (const auto& mailbox : mailboxes_) mailbox->set_control(control);
}

void Actor::set_state(KernelState state) {
  KernelState old = state_.load();
  while (old < KernelState::Terminated && !state_.compare_exchange_weak(old, state)) {
  }
}

void Actor::fail(const Error& error) {
  std::call_once(failed_, [&] { failure_ = std::make_unique<Error>(error); });
  set_state(KernelState::Failed);
}

}  // namespace perch::detail
