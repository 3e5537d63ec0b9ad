// Builds a Trace from the rings of a device's traced kernels, and joins each hop to the handler that sent it.
#include "perch/trace.hpp"

#include <map>
#include <ranges>

#include "core/k2k/context.hpp"
#include "core/kernel/directory.hpp"

namespace perch {
namespace detail {
namespace {

class TraceBuilder {
  using Origin = wire::MessageOrigin;
  using Record = wire::TraceRecord;

 public:
  // The rings are read before the clock, so that every record lies between two of its readings.
  explicit TraceBuilder(const Runtime& runtime) : kernels_(kernels_of(runtime)) {
    std::erase_if(kernels_, [](const auto& kernel) { return kernel->trace_recorder() == nullptr; });
    if (kernels_.empty()) return;
    std::vector<std::vector<TraceRecorder::Contents>> rings;
    for (const auto& kernel : kernels_) {
      rings.emplace_back();
      for (std::size_t block = 0; block < kernel->mailboxes().size(); ++block)
        rings.back().push_back(kernel->trace_recorder()->read(block));
      note_links(*kernel);
    }
    const std::optional<ClockSample> sample = kernels_.back()->trace_recorder()->sample_clock();
    // All kernels use the oldest one's readings, which span the others', so a hop never runs backwards.
    for (const auto& kernel : kernels_ | std::views::reverse)
      clock_ = kernel->trace_recorder()->clock_with(sample);
    for (std::size_t kernel = 0; kernel < kernels_.size(); ++kernel) {
      trace_.kernels.push_back({kernels_[kernel]->name()});
      for (std::uint32_t block = 0; block < rings[kernel].size(); ++block)
        add(kernel, block, rings[kernel][block]);
    }
    for (const auto& [message, hop] : hops_) join(trace_.messages[message], hop);
  }

  [[nodiscard]] Trace& trace() { return trace_; }
  [[nodiscard]] std::size_t index_of(const KernelInstance& kernel) const {
    const auto found =
        std::ranges::find_if(kernels_, [&](const auto& each) { return each.get() == &kernel; });
    return static_cast<std::size_t>(found - kernels_.begin());
  }

 private:
  // One end of a hop, with the sender's key. Memory is used again, so the time is a part of its identity.
  struct HopEnd {
    std::uint64_t key;
    std::uint32_t position;
    std::uint64_t ticks;

    friend auto operator<=>(const HopEnd&, const HopEnd&) = default;
  };

  void note_links(const KernelInstance& kernel) {
    if (kernel.peers() == nullptr) return;
    const GraphLock lock(k2k_context().locks.graph);
    for (const LinkSetPtr& set : static_cast<const K2kNode&>(*kernel.peers()).inbound()) {
      for (const Link& link : set->links)
        tx_mirrors_[reinterpret_cast<std::uintptr_t>(link.handled)] =
            reinterpret_cast<std::uintptr_t>(link.sent);
    }
  }

  void add(std::size_t kernel, std::uint32_t block, const TraceRecorder::Contents& ring) {
    trace_.kernels[kernel].dropped += ring.dropped;
    // These are each group's sends since its last Handled record.
    std::map<std::uint32_t, std::vector<std::optional<std::size_t>*>> open_sends;
    for (const Record& record : ring.records) {
      if (record.kind == Record::Kind::Gap) {
        trace_.gaps.push_back({kernel, block, clock_.to_time(record.began), clock_.to_time(record.ended),
                               static_cast<GapReason>(record.gap_reason)});
      } else if (record.kind == Record::Kind::Sent) {
        open_sends[record.group].push_back(
            &sends_[{record.origin.key, record.origin.position, record.began}]);
      } else {
        for (std::optional<std::size_t>* const cause : std::exchange(open_sends[record.group], {}))
          *cause = trace_.messages.size();
        add_message(kernel, block, record);
      }
    }
  }

  void add_message(std::size_t kernel, std::uint32_t block, const Record& record) {
    const std::span<const TypeIds> types = kernels_[kernel]->descriptor().type_ids;
    const Origin origin = record.origin;
    Trace::Message message{.kernel = kernel,
                           .block = block,
                           .group = record.group,
                           .type = std::string(record.type < types.size() ? types[record.type].message->name
                                                                          : type_name<Unanswered>()),
                           .is_from_host = origin.kind == Origin::Kind::Host,
                           .has_failed = record.has_failed != 0,
                           .started = clock_.to_time(record.began)};
    message.finished = std::max(message.started, clock_.to_time(record.ended));
    if (message.is_from_host) {
      if (const auto queued = kernels_[kernel]->mailbox(block).send_time(origin.key))
        message.queued = std::min(*queued, message.started);
    } else if (origin.kind == Origin::Kind::Reply) {
      hops_.emplace_back(trace_.messages.size(), HopEnd{origin.key, 0, record.began});
    } else if (const auto mirror = tx_mirrors_.find(origin.key); mirror != tx_mirrors_.end()) {
      hops_.emplace_back(trace_.messages.size(), HopEnd{mirror->second, origin.position, record.began});
    }
    trace_.messages.push_back(std::move(message));
  }

  // The send is the last one to that place before the handler started.
  void join(Trace::Message& message, const HopEnd& hop) const {
    const auto after = sends_.upper_bound(hop);
    if (after == sends_.begin()) return;
    const auto& [send, cause] = *std::prev(after);
    if (send.key != hop.key || send.position != hop.position) return;
    message.queued = std::min(clock_.to_time(send.ticks), message.started);
    message.cause = cause;
  }

  std::vector<std::shared_ptr<KernelInstance>> kernels_;
  ClockHistory clock_;
  std::map<std::uint64_t, std::uint64_t> tx_mirrors_;   // This maps each link's rx mirror to its tx mirror.
  std::map<HopEnd, std::optional<std::size_t>> sends_;  // A send has no cause while its handler still runs.
  std::vector<std::pair<std::size_t, HopEnd>> hops_;
  Trace trace_;
};

Percentiles percentiles_of(std::vector<std::chrono::nanoseconds> lengths) {
  if (lengths.empty()) return {};
  std::ranges::sort(lengths);
  const auto at = [&](std::size_t percent) { return lengths[(lengths.size() * percent + 99) / 100 - 1]; };
  return {lengths.size(), at(50), at(90), at(99), lengths.back()};
}

}  // namespace

TraceMetrics trace_metrics_of(const KernelInstance& instance) {
  require_not_forked();
  TraceBuilder builder(instance.runtime());
  const std::size_t kernel = builder.index_of(instance);
  std::vector<std::chrono::nanoseconds> waiting;
  std::vector<std::chrono::nanoseconds> handling;
  for (const Trace::Message& message : builder.trace().messages) {
    if (message.kernel != kernel) continue;
    if (message.queued) waiting.push_back(message.started - *message.queued);
    handling.push_back(message.finished - message.started);
  }
  return {percentiles_of(std::move(waiting)), percentiles_of(std::move(handling))};
}

}  // namespace detail

Trace Device::trace() const { return std::move(detail::TraceBuilder(runtime()).trace()); }

}  // namespace perch
