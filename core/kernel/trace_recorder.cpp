// Allocates and reads a traced kernel's rings, and keeps the readings of its device's clock.
#include "core/kernel/trace_recorder.hpp"

#include <bit>

namespace perch::detail {
namespace {

std::optional<wire::TraceRecord> read_record(wire::TraceSlot& slot, std::uint32_t log2_capacity) {
  wire::TraceSlot copy{};
  std::array<wire::Payload12, wire::trace_record_pairs> parts{};
  for (std::size_t at = 0; at < parts.size(); ++at) {
    copy[at] = {std::atomic_ref(slot[at].low).load(std::memory_order::relaxed),
                std::atomic_ref(slot[at].high).load(std::memory_order::relaxed)};
    parts[at] = wire::Payload12::in(copy[at]);
  }
  const auto record = std::bit_cast<wire::TraceRecord>(parts);
  const auto is_current = [&](WordPair pair) {
    return wire::Payload12::has_flag(pair, wire::trace_flag(record.number, log2_capacity));
  };
  return std::ranges::all_of(copy, is_current) ? std::optional(record) : std::nullopt;
}

}  // namespace

void ClockHistory::add(const ClockSample& sample) {
  constexpr std::size_t max_samples = 64;
  constexpr std::chrono::milliseconds min_interval{100};
  if (!samples_.empty() && sample.ticks <= samples_.back().ticks) return;
  // If the errors of two readings could stretch the time between them by 1%, only the better one is kept.
  while (!samples_.empty() &&
         100 * (sample.error + samples_.back().error) > sample.time - samples_.back().time) {
    if (sample.error >= samples_.back().error) return;
    samples_.pop_back();
  }
  if (samples_.size() > 1 && samples_.back().time - samples_[samples_.size() - 2].time < min_interval)
    samples_.pop_back();
  if (samples_.size() == max_samples) samples_.erase(samples_.begin() + 1);
  samples_.push_back(sample);
}

Clock::time_point ClockHistory::to_time(std::uint64_t ticks) const {
  const auto after = std::ranges::upper_bound(samples_, ticks, {}, &ClockSample::ticks);
  if (after == samples_.begin()) return after->to_time(ticks);
  const ClockSample& before = *std::prev(after);
  if (after == samples_.end()) return before.to_time(ticks);
  const double part =
      static_cast<double>(ticks - before.ticks) / static_cast<double>(after->ticks - before.ticks);
  return before.time + std::chrono::round<Clock::duration>((after->time - before.time) * part);
}

TraceRecorder::TraceRecorder(Runtime& runtime, LaunchClockProbe probe, std::size_t blocks,
                             std::size_t capacity, std::uint32_t shared)
    : runtime_(runtime),
      probe_(probe),
      params_{nullptr, shared, static_cast<std::uint32_t>(std::countr_zero(capacity)), 0} {
  rings_ = Allocation(runtime, MemoryKind::Coherent, blocks, wire::trace_ring_bytes(params_.log2_capacity));
  params_.rings = rings_.bytes().data();
  clock_.add(detail::sample_clock(Device(runtime.index()), probe));
}

wire::TraceParams TraceRecorder::begin_epoch() {
  const std::scoped_lock lock(mutex_);
  wire::TraceParams params = params_;
  params.gap_reason =
      static_cast<std::uint8_t>(std::exchange(gap_reason_, std::nullopt).value_or(GapReason::LeaseEnded));
  return params;
}

void TraceRecorder::note_gap(GapReason reason) {
  const std::scoped_lock lock(mutex_);
  if (!gap_reason_ || reason == GapReason::Deactivated || reason == GapReason::Yielded) gap_reason_ = reason;
}

TraceRecorder::Contents TraceRecorder::read(std::size_t block) const {
  const std::uint32_t log2_capacity = params_.log2_capacity;
  std::byte* const ring = params_.rings + block * wire::trace_ring_bytes(log2_capacity);
  const std::span slots(reinterpret_cast<wire::TraceSlot*>(ring + sizeof(wire::TraceRing)),
                        std::size_t{1} << log2_capacity);
  Contents contents;
  for (wire::TraceSlot& slot : slots) {
    if (const auto record = read_record(slot, log2_capacity)) contents.records.push_back(*record);
  }
  if (contents.records.empty()) return contents;
  std::ranges::sort(contents.records, {}, &wire::TraceRecord::number);
  const std::uint64_t count = contents.records.back().number + 1;
  contents.dropped = count - std::min<std::uint64_t>(count, slots.size());
  std::erase_if(contents.records,
                [&](const wire::TraceRecord& each) { return each.number < contents.dropped; });
  return contents;
}

std::optional<ClockSample> TraceRecorder::sample_clock() const try {
  if (runtime_.residency().has_lost_device()) return std::nullopt;
  return detail::sample_clock(Device(runtime_.index()), probe_);
} catch (const Error& error) {
  if (error.code() != Status::DeviceLost) throw;
  return std::nullopt;
}

ClockHistory TraceRecorder::clock_with(const std::optional<ClockSample>& sample) {
  const std::scoped_lock lock(mutex_);
  if (sample) clock_.add(*sample);
  return clock_;
}

}  // namespace perch::detail
