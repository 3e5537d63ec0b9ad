// See report.hpp.
#include "runner/report.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <perch/device.hpp>
#include <set>

#include "runner/built.hpp"

namespace conformance::runner {
namespace {

constexpr int format_version = 1;

struct Tally {
  std::array<std::size_t, outcome_names.size()> counts{};

  void add(const Trial& trial) { ++counts.at(static_cast<std::size_t>(trial.outcome)); }
  [[nodiscard]] std::size_t of(Outcome outcome) const { return counts.at(static_cast<std::size_t>(outcome)); }
  [[nodiscard]] Json json() const {
    Json summary;
    for (std::size_t at = 0; at < counts.size(); ++at) summary[outcome_names.at(at)] = counts.at(at);
    return summary;
  }
};

Tally total_of(const std::vector<Trial>& trials) {
  Tally total;
  for (const Trial& trial : trials) total.add(trial);
  return total;
}

std::vector<std::pair<std::string, Tally>> by_feature(const std::vector<Trial>& trials) {
  std::vector<std::pair<std::string, Tally>> features;
  for (const Trial& trial : trials) {
    const std::string& feature = trial.subject->feature();
    auto found = std::ranges::find(features, feature, &std::pair<std::string, Tally>::first);
    if (found == features.end()) found = features.insert(found, {feature, {}});
    found->second.add(trial);
  }
  return features;
}

std::size_t cases_among(const std::vector<Trial>& trials) {
  std::set<const Case*> cases;
  for (const Trial& trial : trials) cases.insert(trial.subject);
  return cases.size();
}

double seconds_of(const std::vector<Trial>& trials) {
  double sum = 0;
  for (const Trial& trial : trials) sum += trial.seconds;
  return sum;
}

double to_milliseconds(double seconds) { return std::round(seconds * 1000) / 1000; }

Json json_of(const Trial& trial) {
  Json json{{"name", trial.subject->name},
            {"feature", trial.subject->feature()},
            {"requirements", Json::array()},
            {"outcome", name_of(trial.outcome)},
            {"seconds", to_milliseconds(trial.seconds)}};
  for (const Requirement* requirement : trial.subject->requirements)
    json["requirements"].push_back(requirement->id);
  if (trial.conditions.seed) json["seed"] = *trial.conditions.seed;
  if (!trial.notes.empty()) json["notes"] = trial.notes;
  if (!trial.cause.empty()) json["cause"] = trial.cause;
  if (!trial.is_good()) json.update({{"output", trial.output}, {"repeat", trial.command_to_repeat()}});
  return json;
}

// A case may print any bytes, and XML cannot hold them all.
std::string xml(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    const bool is_plain = (letter >= ' ' && letter <= '~') || letter == '\n';
    if (letter == '<' || letter == '>' || letter == '&' || letter == '"')
      escaped += fmt::format("&#{};", int{letter});
    else
      escaped += is_plain ? letter : '?';
  }
  return escaped;
}

std::string junit_of(const Trial& trial) {
  constexpr std::array elements{"", "failure", "error", "error", "skipped"};
  const char* const element = elements.at(static_cast<std::size_t>(trial.outcome));
  const std::string detail =
      trial.outcome == Outcome::Pass
          ? ""
          : fmt::format(R"(<{0} type="{1}" message="{2}">{3}</{0}>)", element, name_of(trial.outcome),
                        xml(trial.cause), trial.is_good() ? "" : xml(explain(trial)));
  return fmt::format(R"(  <testcase classname="{}" name="{}" time="{:.3f}">{}</testcase>)"
                     "\n",
                     xml(trial.subject->feature()), xml(trial.subject->name), trial.seconds, detail);
}

}  // namespace

std::string explain(const Trial& trial) {
  std::string text = fmt::format("{}\n{}: {}. It checks:\n", trial.output, trial.subject->name, trial.cause);
  for (const Requirement* requirement : trial.subject->requirements)
    text += fmt::format("  {}  {}\n", requirement->id, requirement->text);
  return text + fmt::format("To repeat it:\n  {}\n", trial.command_to_repeat());
}

bool Report::has_passed() const { return error.empty() && std::ranges::all_of(trials, &Trial::is_good); }

bool Report::is_complete() const { return cases_among(trials) == cases_in_suite; }

std::string Report::table() const {
  const auto row = [](std::string_view title, const auto& cells) {
    return fmt::format("{:<28}{:>12}\n", title, fmt::join(cells, ""));
  };
  std::string text = row("Feature", outcome_names);
  for (const auto& [feature, tally] : by_feature(trials)) text += row(feature, tally.counts);
  text += row("All", total_of(trials).counts) + '\n';
  for (const Trial& trial : trials) {
    if (!trial.is_good()) text += fmt::format("{}: {}\n", name_of(trial.outcome), trial.subject->name);
  }
  const std::string verdict = !error.empty()  ? "FAIL: " + error
                              : !has_passed() ? "FAIL: Perch does not hold on this device"
                              : is_complete() ? "PASS: Perch holds on this device"
                                              : "PASS, for the cases chosen";
  return text + fmt::format("{} ({} of {} cases, in {:.0f} s)\n", verdict, cases_among(trials),
                            cases_in_suite, seconds_of(trials));
}

std::string Report::json() const {
  Json hardware = device;
  Json report{{"format_version", format_version}, {"version", built::version},
              {"commit", built::commit},          {"backend", perch::backend_name()},
              {"driver", hardware["driver"]},     {"toolkit", hardware["toolkit"]}};
  hardware.erase("driver");
  hardware.erase("toolkit");
  report.update(
      {{"hardware", hardware.empty() ? Json() : hardware},
       {"settings", settings()},
       {"started", fmt::format("{:%FT%TZ}", fmt::gmtime(std::chrono::system_clock::to_time_t(started)))},
       {"seconds", to_milliseconds(seconds_of(trials))},
       {"verdict", has_passed() ? "pass" : "fail"},
       {"complete", is_complete()},
       {"error", error.empty() ? Json() : Json(error)},
       {"summary", total_of(trials).json()},
       {"features", Json::object()},
       {"cases", Json::array()}});
  for (const auto& [feature, tally] : by_feature(trials)) report["features"][feature] = tally.json();
  for (const Trial& trial : trials) report["cases"].push_back(json_of(trial));
  return report.dump(1, ' ', false, Json::error_handler_t::replace) + '\n';
}

// A run that ended early has one more case, in error, as a reader takes an empty suite for a pass.
std::string Report::junit() const {
  const Tally total = total_of(trials);
  const std::size_t more = error.empty() ? 0 : 1;
  std::string text = fmt::format(
      R"(<?xml version="1.0" encoding="UTF-8"?>)"
      "\n"
      R"(<testsuite name="perch-conformance" tests="{}" failures="{}" errors="{}" skipped="{}" time="{:.3f}">)"
      "\n",
      trials.size() + more, total.of(Outcome::Fail),
      total.of(Outcome::Timeout) + total.of(Outcome::Crash) + more, total.of(Outcome::Unsupported),
      seconds_of(trials));
  for (const Trial& trial : trials) text += junit_of(trial);
  if (more > 0)
    text += fmt::format(R"(  <testcase classname="Run" name="Run"><error message="{}"/></testcase>)"
                        "\n",
                        xml(error));
  return text + "</testsuite>\n";
}

}  // namespace conformance::runner
