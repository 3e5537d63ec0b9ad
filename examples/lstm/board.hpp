// How a layer's outputs pass between blocks. Each shares a word with the number of its step, so whoever sees
// the number has the output. That is far quicker than a barrier, which must first flush every store.
#pragma once

#include <bit>
#include <cstdint>
#include <perch/perch.hpp>

#include "cell.hpp"

namespace lstm {

using BoardWord = perch::AtomicRef<std::uint64_t, perch::MemoryScope::Device>;

PERCH_DEVICE inline void post(Board& board, unsigned unit, std::uint32_t step, float value) {
  BoardWord(board[unit]).store(std::uint64_t{step} << 32U | std::bit_cast<std::uint32_t>(value));
}

// The blocks must all be on the device at once, and a barrier must come before the next step's posts.
[[nodiscard]] PERCH_DEVICE inline float await(Board& board, unsigned unit, std::uint32_t step) {
  for (;;) {
    if (const std::uint64_t word = BoardWord(board[unit]).load(); word >> 32U == step)
      return std::bit_cast<float>(static_cast<std::uint32_t>(word));
  }
}

}  // namespace lstm
