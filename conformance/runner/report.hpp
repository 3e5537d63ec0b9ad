// What a run found, and its three forms: a table, JSON and JUnit. docs/conformance.md has the JSON's format.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <vector>

#include "runner/trial.hpp"

namespace conformance::runner {

struct Report {
  std::chrono::system_clock::time_point started = std::chrono::system_clock::now();
  Json device{};  // From `probe`, or null.
  std::vector<Trial> trials{};
  std::size_t cases_in_suite = 0;
  std::string error{};  // Why the run ended early.

  [[nodiscard]] bool has_passed() const;
  // Whether every case of the suite was tried.
  [[nodiscard]] bool is_complete() const;

  [[nodiscard]] std::string table() const;
  [[nodiscard]] std::string json() const;
  [[nodiscard]] std::string junit() const;
};

// Of a trial that was not good: its output, its requirements, and the command that repeats it.
[[nodiscard]] std::string explain(const Trial& trial);

}  // namespace conformance::runner
