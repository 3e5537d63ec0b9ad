// Runs the token server against a seeded load, and records what each request got.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <perch/device.hpp>
#include <vector>

namespace serve {

inline constexpr std::uint32_t max_in_flight = 128;

struct Load {
  std::uint32_t requests = 200;
  std::uint32_t in_flight = 16;
  std::uint32_t seed = 1;
  bool is_traced = false;
};

struct Record {
  struct Received {
    std::uint32_t token = 0;
    std::uint32_t version = 0;
    std::chrono::steady_clock::time_point at;
  };

  std::uint32_t prompt = 0;
  std::uint32_t length = 0;
  bool will_cancel = false;
  bool has_deadline = false;
  std::uint32_t min_version = 0;  // The kernel had confirmed these weights before the request was made.
  std::chrono::steady_clock::time_point made_at{};
  std::vector<Received> tokens{};
  perch::Status end = perch::Status::NoReply;
};

struct Run {
  std::array<std::vector<std::uint32_t>, 2> weights;  // These are indexed by version.
  std::vector<Record> records;
  perch::Trace trace{};  // These two are empty unless the run was traced.
  perch::TraceMetrics metrics{};
};

[[nodiscard]] Run run(const perch::Device& device, const Load& load);

}  // namespace serve
