// The processes that share a pond. This one is alone; ranks.hpp has several.
#pragma once

#include <cstdint>
#include <perch/perch.hpp>
#include <span>

namespace wave {

using Edge = std::span<const float>;

class Crew {
 public:
  static constexpr const char* kernel = "wave";  // Each member has one of this name.

  explicit Crew(const perch::Device& own) : device(own) {}
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  virtual ~Crew() = default;

  [[nodiscard]] virtual std::uint32_t rank() const { return 0; }
  [[nodiscard]] virtual std::uint32_t size() const { return 1; }
  // From this member's kernel to that one's.
  [[nodiscard]] virtual perch::Address<Edge> route(std::uint32_t /*member*/,
                                                   const perch::Router::Pairs& pairs) const {
    return perch::Router(device).route<Edge>(kernel, kernel, pairs);
  }

  // All members call these together.
  [[nodiscard]] virtual std::uint32_t multiprocessors() const { return device.info().multiprocessors; }
  virtual void wait_idle() const { perch::Router(device).wait_idle({kernel}); }
  // Each has its own cells, and zeros for the rest.
  virtual void merge(std::span<float> /*cells*/) const {}

  perch::Device device;
};

}  // namespace wave
