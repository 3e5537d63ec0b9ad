// Opens, reads, stops and frees the slots of ServerCalls.
#include "core/queue/call_pool.hpp"

#include <mutex>

namespace perch::detail {

std::size_t CallPool::Config::slot_bytes() const {
  const std::size_t ring = (wire::item_words(item_bytes) * sizeof(std::uint64_t)) << log2_capacity;
  return sizeof(wire::CallSlot) + wire::round_up(ring, alignof(wire::CallSlot));
}

CallPool::CallPool(const Config& config)
    : config_(config),
      memory_(*config.runtime, MemoryKind::Coherent, config.slots, slot_bytes_),
      counters_(*config.runtime, MemoryKind::Device, config.slots, sizeof(wire::CallCounters)),
      calls_(config.slots) {
  for (std::uint32_t index = config.slots; index > 0; --index) free_.push_back(index - 1);
  draining_.reserve(config.slots);
}

// ---- Reading a slot ----

std::span<std::uint64_t> CallPool::item(std::uint32_t index, std::uint32_t position) const {
  const std::uint32_t words = wire::item_words(config_.item_bytes);
  return {wire::item_at(&slot(index), position, config_.log2_capacity, words), words};
}

bool CallPool::has_item(std::uint32_t index, std::uint32_t position) const {
  return std::ranges::all_of(item(index, position), [&](std::uint64_t& word) {
    return wire::flag_of(std::atomic_ref(word).load(std::memory_order::acquire)) ==
           wire::item_flag(position, config_.log2_capacity);
  });
}

std::optional<std::uint64_t> CallPool::read_end(std::uint32_t index,
                                                std::uint64_t wire::CallSlot::* word) const {
  const std::uint64_t value = std::atomic_ref(slot(index).*word).load();
  if (wire::flag_of(value) != wire::end_flag(calls_[index].generation)) return std::nullopt;
  return value & wire::data_mask;
}

bool CallPool::is_late(std::uint32_t index) const {
  const Clock::time_point deadline = calls_[index].deadline;
  return deadline != Clock::time_point::max() && Clock::now() >= deadline;
}

bool CallPool::may_have_result(std::uint32_t index) const {
  const Call& call = calls_[index];
  return (config_.is_stream && has_item(index, call.position)) || read_end(index, &wire::CallSlot::outcome) ||
         call.stop.load(std::memory_order::relaxed) != Status::Ok || is_late(index);
}

// Returns Ok if there is a reply or an item, NoReply if there is nothing yet, and otherwise how the call
// ended. It reads the end before the item, so that it misses no item that came before the end.
Progress CallPool::peek(std::uint32_t index) {
  const Call& call = calls_[index];
  if (is_late(index)) stop_locked(index, Status::DeadlineExceeded);
  Progress end{Status::NoReply};
  if (call.has_stop_won) {
    end = {call.stop};
  } else if (const std::optional<std::uint64_t> bits = read_end(index, &wire::CallSlot::outcome)) {
    const wire::Outcome outcome{*bits};
    end = outcome.failed() ? outcome.why() : Progress{config_.is_stream ? Status::EndOfStream : Status::Ok};
    // Another thread may still be writing an item that it claimed before the end.
    if (config_.is_stream && end.status != Status::Cancelled &&
        read_end(index, &wire::CallSlot::closing) != call.position)
      end = {Status::NoReply};
  }
  if (config_.is_stream && end.status != Status::Cancelled && has_item(index, call.position)) return {};
  // A fault can leave an end or an item half written.
  if (end.status == Status::NoReply && call.stop == Status::DeviceLost) return {Status::DeviceLost};
  return end;
}

bool CallPool::has_result(std::uint32_t index) {
  const std::scoped_lock guard(lock);
  return peek(index).status != Status::NoReply;
}

Progress CallPool::take(std::uint32_t index, Drain drain) {
  const std::scoped_lock guard(lock);
  Call& call = calls_[index];
  const Progress progress = peek(index);
  if (progress.status == Status::NoReply) return progress;
  if (progress.status == Status::Ok) {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init)
    std::array<std::byte, wire::max_item_bytes + 2 * sizeof(std::uint64_t)> value;
    wire::decode_words(item(index, call.position), value.data());
    drain({value.data(), 0, 1, config_.item_bytes, 0});
  }
  if (progress.status == Status::Ok && config_.is_stream)
    std::atomic_ref(slot(index).consumed).store(++call.position, std::memory_order::release);
  else
    give_up(index);
  return progress;
}

// ---- Taking and freeing slots ----

Progress CallPool::open(Clock::time_point deadline, std::uint32_t& index, wire::CallHandle& handle) {
  const std::scoped_lock guard(lock);
  if (free_.empty()) free_drained();
  if (free_.empty()) return {Status::OutputFull, 0, frees_};
  index = free_.back();
  free_.pop_back();
  Call& call = calls_[index];
  call.state = State::Owned;
  call.deadline = deadline;
  call.stop.store(Status::Ok, std::memory_order::relaxed);
  call.has_stop_won = call.is_lost = false;
  // A slot whose opening was undone keeps its generation, and may have been stopped meanwhile.
  std::atomic_ref(slot(index).stop).store(0, std::memory_order::relaxed);
  handle = {&slot(index), counters(index), call.generation, config_.log2_capacity,
            deadline != Clock::time_point::max()};
  return {};
}

void CallPool::undo_open(std::uint32_t index) {
  const std::scoped_lock guard(lock);
  calls_[index].state = State::Free;
  free_.push_back(index);
}

void CallPool::abandon(std::uint32_t index) {
  const std::scoped_lock guard(lock);
  if (config_.is_stream) stop_locked(index, Status::Cancelled);
  give_up(index);
}

void CallPool::give_up(std::uint32_t index) {
  calls_[index].state = State::Draining;
  if (!try_free(index)) draining_.push_back(index);
}

bool CallPool::try_free(std::uint32_t index) {
  Call& call = calls_[index];
  if (!read_end(index, &wire::CallSlot::outcome)) return false;
  for (const auto end = read_end(index, &wire::CallSlot::closing); end != call.position; ++call.position) {
    if (!end || !has_item(index, call.position)) return false;
  }
  std::atomic_ref(slot(index).consumed).store(call.position, std::memory_order::release);
  ++call.generation;
  call.state = State::Free;
  free_.push_back(index);
  ++frees_;
  return true;
}

void CallPool::free_drained() {
  std::erase_if(draining_, [&](std::uint32_t index) { return try_free(index); });
}

bool CallPool::is_unused() {
  const std::scoped_lock guard(lock);
  free_drained();
  return free_.size() == calls_.size();
}

// ---- Stopping calls ----

void CallPool::stop_locked(std::uint32_t index, Status why) {
  Call& call = calls_[index];
  if (call.state == State::Free) return;
  if (call.stop != Status::Ok) {
    // The end that an earlier stop waits for will not come from a lost device.
    if (why == Status::DeviceLost && !call.has_stop_won) call.stop = why;
    return;
  }
  call.stop = why;
  std::atomic_ref(slot(index).stop)
      .store(wire::Versioned::make(call.generation, static_cast<std::uint8_t>(why)).bits);
  call.has_stop_won = !read_end(index, &wire::CallSlot::closing);
}

void CallPool::stop(std::uint32_t index, Status why) {
  const std::scoped_lock guard(lock);
  // A deadline that has passed came first, although nobody may have noticed it yet.
  if (is_late(index)) stop_locked(index, Status::DeadlineExceeded);
  stop_locked(index, why);
}

Clock::time_point CallPool::stop_late_calls() {
  const std::scoped_lock guard(lock);
  const Clock::time_point now = Clock::now();
  Clock::time_point next = Clock::time_point::max();
  if (free_.size() == calls_.size()) return next;
  for (std::uint32_t index = 0; index < calls_.size(); ++index) {
    const Call& call = calls_[index];
    if (call.state == State::Free) continue;
    if (call.deadline <= now)
      stop_locked(index, Status::DeadlineExceeded);
    else
      next = std::min(next, call.deadline);
  }
  return next;
}

void CallPool::stop_all(Status why) {
  const std::scoped_lock guard(lock);
  for (std::uint32_t index = 0; index < calls_.size(); ++index) {
    stop_locked(index, why);
    calls_[index].is_lost = true;
  }
}

bool CallPool::stop_lost(std::uint32_t kernel) {
  const std::scoped_lock guard(lock);
  bool has_found = false;
  for (std::uint32_t index = 0; index < calls_.size(); ++index) {
    Call& call = calls_[index];
    if (call.state == State::Free || call.is_lost || holder(index) != kernel) continue;
    if (read_end(index, &wire::CallSlot::closing)) continue;
    stop_locked(index, Status::Terminated);
    has_found = call.is_lost = true;
  }
  return has_found;
}

// A slot may be used again before the counters are written back, but no kernel can see that call until later.
void CallPool::close_stopped() {
  std::vector<wire::CallCounters> all(calls_.size());
  config_.runtime->copy_now(counters_.bytes(), reinterpret_cast<std::byte*>(all.data()));
  {
    const std::scoped_lock guard(lock);
    for (std::uint32_t index = 0; index < calls_.size(); ++index) {
      const Call& call = calls_[index];
      const wire::Versioned state{all[index].state};
      if (call.state == State::Free || !call.is_lost || state.generation() != call.generation) continue;
      all[index].state = wire::Versioned::make(call.generation + 1, state.value()).bits;
      const std::uint64_t flag = wire::end_flag(call.generation);
      std::atomic_ref(slot(index).closing).store(wire::flagged(state.value(), flag));
      std::atomic_ref(slot(index).outcome).store(wire::flagged(wire::Outcome::refusal(call.stop).bits, flag));
    }
  }
  config_.runtime->copy_now(std::as_bytes(std::span(all)), counters_.bytes().data());
}

}  // namespace perch::detail
