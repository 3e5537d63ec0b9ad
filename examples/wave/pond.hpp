// The 2D wave equation on a square with fixed edges, by leapfrog and a five-point stencil. Each block keeps a
// tile on chip, and trades its edges with its neighbours as messages.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "crew.hpp"

namespace wave {

// The square of the speed, in cells for each step. The scheme is stable up to a half.
inline constexpr float speed_squared = 0.25F;

// The field at two steps in a row, row by row.
struct Fields {
  // sin(pi i / (N + 1)) sin(pi j / (N + 1)) at its crest, and what the scheme makes of that after some steps.
  static Fields standing_wave(std::uint32_t size);
  static std::vector<double> standing_wave_after(std::uint32_t size, std::uint64_t steps);

  std::uint32_t size;
  std::vector<float> now, before;
};

// Every member of the crew makes the same calls.
class Pond {
 public:
  // The square is cut into `tiles` by `tiles`. Zero is as many as there are multiprocessors for.
  Pond(const Crew& crew, const Fields& start, std::uint32_t tiles = 0);
  ~Pond();

  // Returns once they are done. The host is not involved in between.
  void step(std::uint32_t steps);
  // Adds to one cell of the present field.
  void drop(std::uint32_t x, std::uint32_t y, float height);
  // This takes the kernel off the card until it is next asked for something.
  [[nodiscard]] std::vector<float> field();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace wave
