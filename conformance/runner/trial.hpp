// One case in a process of its own: what the parent asks, what the child answers, and what that amounts to.
// The parent never opens a device, so nothing that a case does to one can reach it.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "runner/catalogue.hpp"
#include "runner/process.hpp"

namespace conformance::runner {

using Json = nlohmann::ordered_json;

enum class Outcome : std::uint8_t { Pass, Fail, Timeout, Crash, Unsupported };
inline constexpr std::array outcome_names{"pass", "fail", "timeout", "crash", "unsupported"};
constexpr const char* name_of(Outcome outcome) { return outcome_names.at(static_cast<std::size_t>(outcome)); }

struct Conditions {
  int device = 0;
  std::optional<std::uint32_t> seed;
  std::optional<double> soak_seconds;
  double timeout_seconds = 120;
};

struct Trial {
  const Case* subject = nullptr;
  Conditions conditions;
  Outcome outcome = Outcome::Crash;
  double seconds = 0;
  std::string cause{};  // Of any outcome but a pass, in a few words.
  std::string output{};
  std::map<std::string, std::string> notes{};  // From GoogleTest's RecordProperty.

  [[nodiscard]] bool is_good() const { return outcome == Outcome::Pass || outcome == Outcome::Unsupported; }
  [[nodiscard]] std::string command_to_repeat() const;
};

// The variables that are set, of those that change how the backend runs.
[[nodiscard]] Environment settings();

// ---- The parent ----

// The device as perch-info describes it, with the versions of its driver and toolkit. Throws the reason if
// there is none.
[[nodiscard]] Json probe(const Conditions& conditions);
// Nothing, if the user interrupted it.
[[nodiscard]] std::optional<Trial> try_case(const Case& subject, const Conditions& conditions,
                                            const Json& device);

// ---- The child ----

inline constexpr const char* probe_flag = "--answer-probe";
inline constexpr const char* case_flag = "--answer-case";

void answer_probe(int device);
// After GoogleTest has run the one case.
void answer_case();

}  // namespace conformance::runner
