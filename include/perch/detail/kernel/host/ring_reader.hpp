// Copies messages from the host's input ring to the staging buffer in shared memory. It does so in two steps,
// through registers, so that the block can work while the loads cross the bus.
#pragma once

#include "perch/detail/kernel/block.hpp"

namespace perch::detail {

// Every thread of the block makes each call.
template <class Handler>
class RingReader {
  using Piece = Unit<HostQueue<Handler>::fixed_message_stride>;
  static constexpr unsigned depth = 4;  // The pieces that each thread has in flight.

 public:
  // This thread's part of `count` messages from `slot` on.
  struct Prefetch {
    std::uint32_t slot, count;
    wire::Header header;
    Piece pieces[depth];  // NOLINT(*-avoid-c-arrays)
  };

  PERCH_DEVICE explicit RingReader(const Block<Handler>& block)
      : params_(block.params), queue_(block.queue), threads_(block.threads()) {}

  // Issues the loads for as much of the backlog as is contiguous in the ring and fits the staging buffer.
  [[nodiscard]] PERCH_DEVICE Prefetch prefetch(std::uint32_t slot, std::uint32_t backlog) const {
    const std::uint32_t count =
        least(least(backlog, params_.queue.input_capacity - slot), params_.shared.stage_capacity);
    Prefetch loaded{slot, count, {}, {}};
    if (threads_.rank < count) loaded.header = queue_.header_at(slot + threads_.rank);
    for (unsigned k = 0; k < depth; ++k) {
      const std::uint32_t at = threads_.rank + k * threads_.size;
      if (at < staged_pieces(count)) loaded.pieces[k] = as<Piece>(queue_.message_at(slot))[at];
    }
    return loaded;
  }

  // Stores those messages, and copies any pieces that the registers could not hold. A barrier must follow.
  [[nodiscard]] PERCH_DEVICE Stage stage(const Prefetch& loaded) const {
    const wire::SharedLayout& layout = params_.shared;
    std::byte* const shared = backend::shared_memory();
    Piece* const pieces = as<Piece>(shared + layout.messages);
    const std::uint32_t total = staged_pieces(loaded.count);
    const std::uint32_t held = depth * threads_.size;
    for (unsigned k = 0; k < depth; ++k) {
      const std::uint32_t at = threads_.rank + k * threads_.size;
      if (at < total) pieces[at] = loaded.pieces[k];
    }
    if (total > held)
      threads_.copy_units(as<Piece>(queue_.message_at(loaded.slot)) + held, pieces + held, total - held);
    const Stage stage{as<wire::Header>(shared + layout.headers), as<wire::Outcome>(shared + layout.outcomes),
                      queue_.stages_messages() ? shared + layout.messages : queue_.message_at(loaded.slot),
                      shared + layout.replies};
    if (threads_.rank < loaded.count) {
      stage.headers[threads_.rank] = loaded.header;
      stage.outcomes[threads_.rank] = {};
    }
    return stage;
  }

 private:
  [[nodiscard]] PERCH_DEVICE std::uint32_t staged_pieces(std::uint32_t count) const {
    return queue_.stages_messages() ? count * (queue_.message_stride() / std::uint32_t{sizeof(Piece)}) : 0;
  }

  const wire::KernelParams& params_;
  const HostQueue<Handler>& queue_;
  ThreadGroup threads_;
};

}  // namespace perch::detail
