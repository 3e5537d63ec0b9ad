// A stand-in for a language model, which the host can check exactly. The next token is the sum, modulo 2³²,
// of weight[k] · hash(token + k).
#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

namespace serve {

inline constexpr std::uint32_t weight_count = 65536;

constexpr std::uint32_t hash(std::uint32_t value) {
  value = (value ^ value >> 15U) * 0x9e37'79b1U;
  return value ^ value >> 13U;
}

inline std::vector<std::uint32_t> make_weights(std::uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<std::uint32_t> weights(weight_count);
  for (std::uint32_t& weight : weights) weight = static_cast<std::uint32_t>(random());
  return weights;
}

inline std::uint32_t next_token(std::span<const std::uint32_t> weights, std::uint32_t token) {
  std::uint32_t sum = 0;
  for (const std::uint32_t weight : weights) sum += weight * hash(token++);
  return sum;
}

}  // namespace serve
