// The requirements, and the cases that check them.
#pragma once

#include <string>
#include <vector>

namespace conformance::runner {

struct Requirement {
  std::string id, feature, text;
};

struct Case {
  std::string name;
  std::vector<const Requirement*> requirements;  // At least one.

  [[nodiscard]] const std::string& feature() const { return requirements.front()->feature; }
  // Whether a glob matches its name, or the number of one of its requirements.
  [[nodiscard]] bool matches(const std::string& glob) const;
};

[[nodiscard]] const std::vector<Requirement>& requirements();

// In the specification's order. GoogleTest must be initialised. Throws if one names no requirement, or one
// that does not exist.
[[nodiscard]] std::vector<Case> all_cases();

}  // namespace conformance::runner
