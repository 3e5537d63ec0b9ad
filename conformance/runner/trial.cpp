// See trial.hpp. This is also the program's side of case.hpp.
#include "runner/trial.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <cstring>
#include <sstream>
#include <stdexcept>

#include "case.hpp"
#include "foreign.hpp"
#include "tools/describe.hpp"

namespace conformance {
namespace {

constexpr const char* seed_variable = "PERCH_SEED";
constexpr const char* soak_variable = "PERCH_SOAK_SECONDS";
constexpr const char* devices_variable = "PERCH_DEVICES";
constexpr const char* lack_note = "lacks";

const char* value_of(const char* variable) {
  const char* const value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr && *value != 0 ? value : nullptr;
}

}  // namespace

std::uint32_t seed() {
  return value_of(seed_variable) != nullptr ? static_cast<std::uint32_t>(std::stoull(value_of(seed_variable)))
                                            : 0;
}

std::chrono::duration<double> soak_length() {
  return runner::Seconds(value_of(soak_variable) != nullptr ? std::stod(value_of(soak_variable)) : 1);
}

void note_lack_of(std::string_view capability) {
  testing::Test::RecordProperty(lack_note, std::string(capability));
}

}  // namespace conformance

namespace conformance::runner {
namespace {

// Cases use device 0, and so do the vendor's calls beside them. So the chosen device is the only one they
// see, unless the user has listed them.
Environment environment_for(const Conditions& conditions) {
  Environment variables;
  if (conditions.seed) variables[seed_variable] = std::to_string(*conditions.seed);
  if (conditions.soak_seconds) variables[soak_variable] = std::to_string(*conditions.soak_seconds);
  if (value_of(devices_variable) != nullptr) return variables;
  const char* const vendors = vendor().visible_devices_variable;
  const char* const variable = vendors != nullptr ? vendors : devices_variable;
  std::string& chosen = variables[variable] = std::to_string(conditions.device);
  if (value_of(variable) == nullptr) return variables;
  std::istringstream visible(value_of(variable));
  for (int index = 0; index <= conditions.device; ++index) std::getline(visible, chosen, ',');
  return variables;
}

std::string describe(const Ending& ending) {
  using enum Ending::Kind;
  if (ending.kind == TimedOut) return fmt::format("it had not ended after {:.0f} s", ending.length.count());
  if (ending.kind == Signalled)
    return fmt::format("signal {}, {}", ending.code, strsignal(ending.code));  // NOLINT(*-mt-unsafe)
  if (ending.kind == Interrupted) return "interrupted";
  return fmt::format("it exited with status {}{}", ending.code,
                     ending.answer.empty() ? " before it had finished" : "");
}

// A process that has answered can still fail as it exits, as one does under a sanitizer.
bool has_finished(const Ending& ending) {
  return ending.kind == Ending::Kind::Exited && ending.code == 0 && Json::accept(ending.answer);
}

void judge(const Json& answer, const Json& device, Trial& trial) {
  trial.notes = answer["notes"].get<decltype(trial.notes)>();
  const auto lack = trial.notes.extract(lack_note);
  const auto conclude = [&](Outcome outcome, std::string cause) {
    trial.outcome = outcome;
    trial.cause = std::move(cause);
  };
  if (answer["failed"].get<bool>()) return conclude(Outcome::Fail, "a check failed");
  if (!answer["ran"].get<bool>()) return conclude(Outcome::Fail, "it was skipped, which no case may be");
  if (lack.empty()) return conclude(Outcome::Pass, "");
  if (device["capabilities"].value(lack.mapped(), true))
    return conclude(Outcome::Fail,
                    fmt::format("it lacks `{}`, which the device does not deny", lack.mapped()));
  conclude(Outcome::Unsupported,
           fmt::format("the device denies `{}`, and refuses it cleanly", lack.mapped()));
}

}  // namespace

Environment settings() {
  Environment found;
  std::vector<const char*> variables = vendor().setting_variables;
  variables.insert(variables.end(), {"PERCH_BRIEF", devices_variable});
  for (const char* variable : variables) {
    if (const char* const value = value_of(variable)) found[variable] = value;
  }
  return found;
}

std::string Trial::command_to_repeat() const {
  std::string command;
  for (const auto& [name, value] : settings()) command += fmt::format("{}='{}' ", name, value);
  command += fmt::format("{} --filter {}", program_invocation_name, subject->name);
  if (conditions.device != 0) command += fmt::format(" --device {}", conditions.device);
  if (conditions.seed) command += fmt::format(" --seed {}", *conditions.seed);
  if (conditions.soak_seconds) command += fmt::format(" --soak {}", *conditions.soak_seconds);
  if (conditions.timeout_seconds != Conditions().timeout_seconds)
    command += fmt::format(" --timeout {}", conditions.timeout_seconds);
  return command;
}

Json probe(const Conditions& conditions) {
  if (conditions.device != 0 && value_of(devices_variable) != nullptr)
    throw std::runtime_error("--device cannot go with PERCH_DEVICES; list the device first there");
  const Ending ending =
      run_self({probe_flag, std::to_string(conditions.device)}, {}, Seconds(Conditions().timeout_seconds));
  if (!has_finished(ending))
    throw std::runtime_error(
        fmt::format("the device could not be opened: {}\n{}", describe(ending), ending.output));
  Json answer = Json::parse(ending.answer);
  if (answer.is_string()) throw std::runtime_error(answer.get<std::string>());
  return answer;
}

std::optional<Trial> try_case(const Case& subject, const Conditions& conditions, const Json& device) {
  const Ending ending = run_self(
      {case_flag, "--gtest_filter=" + subject.name, "--gtest_brief=1", "--gtest_color=no"},
      environment_for(conditions), Seconds(conditions.timeout_seconds + conditions.soak_seconds.value_or(0)));
  if (ending.kind == Ending::Kind::Interrupted) return std::nullopt;
  Trial trial{&subject,
              conditions,
              ending.kind == Ending::Kind::TimedOut ? Outcome::Timeout : Outcome::Crash,
              ending.length.count(),
              describe(ending),
              ending.output};
  if (has_finished(ending)) judge(Json::parse(ending.answer), device, trial);
  return trial;
}

void answer_probe(int device) try {
  Json answer = tools::describe(perch::Device(device));
  answer["driver"] = vendor().driver_version();
  answer["toolkit"] = vendor().toolkit_version;
  answer_parent(answer.dump());
} catch (const perch::Error& error) {
  answer_parent(Json(error.what()).dump());
}

void answer_case() {
  const testing::UnitTest& program = *testing::UnitTest::GetInstance();
  Json notes = Json::object();
  for (int at = 0; at < program.total_test_suite_count(); ++at) {
    const testing::TestSuite& suite = *program.GetTestSuite(at);
    for (int test = 0; test < suite.total_test_count(); ++test) {
      const testing::TestResult& result = *suite.GetTestInfo(test)->result();
      for (int note = 0; note < result.test_property_count(); ++note)
        notes[result.GetTestProperty(note).key()] = result.GetTestProperty(note).value();
    }
  }
  answer_parent(
      Json{{"failed", program.Failed()}, {"ran", program.successful_test_count() == 1}, {"notes", notes}}
          .dump());
}

}  // namespace conformance::runner
