// How a case is declared, and what it can ask of the program that runs it.
#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <cstdint>
#include <string_view>

// GoogleTest's four, with the requirements of docs/specification.md that the case checks: "MSG-1 MSG-2". The
// first of them gives the case its feature.
#define CASE(suite, name, requirements) CASE_AS(TEST, suite, name, requirements)
#define CASE_F(suite, name, requirements) CASE_AS(TEST_F, suite, name, requirements)
#define CASE_P(suite, name, requirements) CASE_AS(TEST_P, suite, name, requirements)
#define TYPED_CASE(suite, name, requirements) CASE_AS(TYPED_TEST, suite, name, requirements)
#define CASE_AS(test, suite, name, requirements)             \
  [[maybe_unused]] const bool suite##_##name##_is_declared = \
      conformance::declare(#suite "." #name, requirements);  \
  test(suite, name)

namespace conformance {

bool declare(std::string_view name, std::string_view requirements) noexcept;

// The run's seed, or zero. Every random choice of a case follows from it.
[[nodiscard]] std::uint32_t seed();

// How long `Soak.*` goes on.
[[nodiscard]] std::chrono::duration<double> soak_length();

// Makes a case that passes count as unsupported. It is for one that has just seen a clean refusal, and fails
// the case unless the device denies this field of `perch::Capabilities`.
void note_lack_of(std::string_view capability);

}  // namespace conformance
