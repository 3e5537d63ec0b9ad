// perch-example-serve: streams tokens from a persistent kernel to an event loop, and checks each against the
// CPU.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <fstream>
#include <perch/chrome_trace.hpp>
#include <stdexcept>

#include "../arguments.hpp"
#include "model.hpp"
#include "server.hpp"

namespace {

using perch::Status;

// Returns what is wrong with a request's answer, or nothing.
std::string_view fault_in(const serve::Record& record, const serve::Run& run) {
  std::uint32_t token = record.prompt;
  std::uint32_t version = record.min_version;
  for (const serve::Record::Received& received : record.tokens) {
    if (received.version < std::exchange(version, received.version)) return "a token came from old weights";
    token = serve::next_token(run.weights.at(version), token);
    if (received.token != token) return "a token differs from the CPU's";
  }
  if (record.tokens.size() > record.length) return "it has too many tokens";
  const bool may_end_so = record.end == Status::EndOfStream ? record.tokens.size() == record.length
                          : record.end == Status::Cancelled
                              ? record.will_cancel
                              : record.end == Status::DeadlineExceeded && record.has_deadline;
  return may_end_so ? "" : "it has ended wrongly";
}

void print_percentiles(std::string_view what, std::vector<double> microseconds) {
  if (microseconds.empty()) return;
  std::ranges::sort(microseconds);
  const auto at = [&](std::size_t percent) { return microseconds[microseconds.size() * percent / 100]; };
  fmt::print("{}: p50 {:.1f} us, p90 {:.1f} us, p99 {:.1f} us\n", what, at(50), at(90), at(99));
}

void report(const serve::Run& run) {
  std::vector<double> to_first;
  std::vector<double> between;
  for (std::size_t index = 0; index < run.records.size(); ++index) {
    const serve::Record& record = run.records[index];
    if (const std::string_view fault = fault_in(record, run); !fault.empty()) {
      throw std::runtime_error(
          fmt::format("request {}, which ended with {}: {}", index, to_string(record.end), fault));
    }
    auto last = record.made_at;
    for (const serve::Record::Received& received : record.tokens) {
      (&received == record.tokens.data() ? to_first : between)
          .push_back(std::chrono::duration<double, std::micro>(received.at - last).count());
      last = received.at;
    }
  }
  const auto count = [&](Status end) { return std::ranges::count(run.records, end, &serve::Record::end); };
  fmt::print("completed {}\ncancelled {}\nlate {}\ntokens {}, all as on the CPU\n",
             count(Status::EndOfStream), count(Status::Cancelled), count(Status::DeadlineExceeded),
             to_first.size() + between.size());
  print_percentiles("to the first token", std::move(to_first));
  print_percentiles("between tokens", std::move(between));
}

void print_percentiles(std::string_view what, const perch::Percentiles& lengths) {
  const auto microseconds = [](std::chrono::duration<double, std::micro> length) { return length.count(); };
  fmt::print("{}: p50 {:.1f} us, p90 {:.1f} us, p99 {:.1f} us\n", what, microseconds(lengths.p50),
             microseconds(lengths.p90), microseconds(lengths.p99));
}

void require_written(const std::ofstream& file, const std::string& path) {
  if (!file) throw std::runtime_error(fmt::format("--trace: '{}' could not be written", path));
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app("Streams tokens to an event loop. Some requests are cancelled, and some have deadlines.");
  serve::Load load;
  app.add_option("--requests", load.requests, "Requests in all")
      ->transform(arguments::Count{1, 1'000'000}.validator())
      ->capture_default_str();
  app.add_option("--in-flight", load.in_flight, "Requests that are open at once")
      ->transform(arguments::Count{1, serve::max_in_flight}.validator())
      ->capture_default_str();
  app.add_option("--seed", load.seed, "For the weights and the requests")
      ->transform(arguments::Count().validator())
      ->capture_default_str();
  std::string path;
  const CLI::Option* const trace = app.add_option("--trace", path, "Write a trace for Perfetto to this file");
  CLI11_PARSE(app, argc, argv);

  load.is_traced = trace->count() > 0;
  std::ofstream file;
  if (load.is_traced) file.open(path);
  require_written(file, path);
  const serve::Run run = serve::run(perch::Device(), load);
  report(run);
  if (!load.is_traced) return 0;
  print_percentiles("messages wait", run.metrics.waiting);
  print_percentiles("handlers take", run.metrics.handling);
  perch::write_chrome_trace(run.trace, file);
  file.close();
  require_written(file, path);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
