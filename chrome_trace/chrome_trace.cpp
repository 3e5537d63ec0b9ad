// Writes a Trace in Chrome's Trace Event Format, one event at a time.
#include "perch/chrome_trace.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <ostream>
#include <sstream>
#include <tuple>

#include "perch/error.hpp"

namespace perch {
namespace {

using Json = nlohmann::json;

void require_below(std::size_t index, std::size_t count, const std::string& what) {
  if (index < count) return;
  throw Error(Status::InvalidArgument, "perch: the trace cannot be written: " + what + " is " +
                                           std::to_string(index) + ", but there are " +
                                           std::to_string(count));
}

// Also checks the trace's indices.
Trace::Time earliest_in(const Trace& trace) {
  Trace::Time earliest = Trace::Time::max();
  for (const Trace::Message& message : trace.messages) {
    require_below(message.kernel, trace.kernels.size(), "a message's kernel");
    if (message.cause) require_below(*message.cause, trace.messages.size(), "a message's cause");
    earliest = std::min(earliest, message.queued.value_or(message.started));
  }
  for (const Trace::Gap& gap : trace.gaps) {
    require_below(gap.kernel, trace.kernels.size(), "a gap's kernel");
    earliest = std::min(earliest, gap.left);
  }
  return earliest;
}

double microseconds(std::chrono::nanoseconds length) {
  return std::chrono::duration<double, std::micro>(length).count();
}

class ChromeWriter {
 public:
  ChromeWriter(const Trace& trace, std::ostream& out)
      : trace_(trace), out_(out), origin_(earliest_in(trace)) {}

  void write() {
    out_ << R"({"displayTimeUnit":"ns","traceEvents":[)";
    for (std::size_t kernel = 0; kernel < trace_.kernels.size(); ++kernel) write_kernel(kernel);
    for (const Trace::Gap& gap : trace_.gaps) write_gap(gap);
    for (std::size_t index = 0; index < trace_.messages.size(); ++index) write_message(index);
    out_ << "\n]}\n";
  }

 private:
  void put(const Json& event) {
    out_ << (std::exchange(is_first_, false) ? "\n" : ",\n")
         << event.dump(-1, ' ', false, Json::error_handler_t::replace);
  }

  // Returns an event on the track of one group, and names that track when it is first used. Viewers take the
  // ids of processes and threads from one range, in which zero is special.
  [[nodiscard]] Json event_on(std::size_t kernel, std::uint32_t block, std::uint32_t group, const char* phase,
                              Trace::Time at) {
    const auto [track, is_new] =
        tracks_.try_emplace({kernel, block, group}, trace_.kernels.size() + tracks_.size() + 1);
    if (is_new) {
      const std::string name =
          "block " + std::to_string(block) + (group == 0 ? "" : ", group " + std::to_string(group));
      put({{"ph", "M"},
           {"name", "thread_name"},
           {"pid", kernel + 1},
           {"tid", track->second},
           {"args", {{"name", name}}}});
    }
    return {{"ph", phase}, {"pid", kernel + 1}, {"tid", track->second}, {"ts", microseconds(at - origin_)}};
  }
  [[nodiscard]] Json event_on(const Trace::Message& message, const char* phase, Trace::Time at) {
    return event_on(message.kernel, message.block, message.group, phase, at);
  }

  void write_kernel(std::size_t kernel) {
    const auto& [name, dropped] = trace_.kernels[kernel];
    put({{"ph", "M"}, {"name", "process_name"}, {"pid", kernel + 1}, {"args", {{"name", name}}}});
    if (dropped == 0) return;
    put({{"ph", "M"},
         {"name", "process_labels"},
         {"pid", kernel + 1},
         {"args", {{"labels", std::to_string(dropped) + " records dropped"}}}});
  }

  void write_gap(const Trace::Gap& gap) {
    Json event = event_on(gap.kernel, gap.block, 0, "X", gap.left);
    event.update({{"cat", "gap"},
                  {"name", (std::ostringstream() << gap.reason).str()},
                  {"dur", microseconds(gap.entered - gap.left)}});
    put(event);
  }

  void write_message(std::size_t index) {
    const Trace::Message& message = trace_.messages[index];
    Json arguments{{"from", message.is_from_host ? "host" : "kernel"}, {"failed", message.has_failed}};
    if (message.queued) arguments["waited_us"] = microseconds(message.started - *message.queued);
    Json event = event_on(message, "X", message.started);
    event.update({{"cat", "message"},
                  {"name", message.type},
                  {"dur", microseconds(message.finished - message.started)},
                  {"args", arguments}});
    put(event);
    if (!message.cause) return;

    // Each end of a flow binds to the slice that encloses it, so the start must not lie on the sender's end.
    const Trace::Message& cause = trace_.messages[*message.cause];
    const Trace::Time latest = std::max(cause.started, cause.finished - std::chrono::nanoseconds(1));
    const Json flow{{"cat", "hop"}, {"name", "hop"}, {"id", index}, {"bp", "e"}};
    for (Json end : {event_on(cause, "s", std::clamp(message.queued.value_or(latest), cause.started, latest)),
                     event_on(message, "f", message.started)}) {
      end.update(flow);
      put(end);
    }
  }

  const Trace& trace_;
  std::ostream& out_;
  Trace::Time origin_;
  bool is_first_ = true;
  std::map<std::tuple<std::size_t, std::uint32_t, std::uint32_t>, std::size_t> tracks_;
};

}  // namespace

void write_chrome_trace(const Trace& trace, std::ostream& out) { ChromeWriter(trace, out).write(); }

}  // namespace perch
