// What a handler's sends need to know about the message that it is handling.
#pragma once

#include "perch/detail/abi/descriptor.hpp"
#include "perch/detail/kernel/k2k/credits.hpp"
#include "perch/detail/kernel/k2k/prepared_slot.hpp"

namespace perch::detail {

// Where a message from the host lies in the block's batch. Only a ServerCall and a trap read this. It holds
// no pointer to the Stage, because that would change the code of kernels that have neither.
struct BatchPlace {
  // A message in an RxSlot, and any message in a grid's other blocks, has no known place.
  enum class Source : std::uint8_t { Unknown, Packet, Backlog };

  Source source = Source::Unknown;
  std::uint64_t first = 0;  // This is the number of the first staged message.
  std::uint32_t done = 0;   // The block has finished this many staged messages.
  std::uint32_t index = 0;
  std::uint32_t started = 1;  // This many more run together.

  [[nodiscard]] constexpr bool is_packet() const { return source == Source::Packet; }
};

template <Scope Who>
struct SendState {
  K2kView k2k{};
  SendQuota<Who> quota{};
  wire::ReplyToken token{};      // Whoever waits for this message's reply.
  bool can_be_forwarded = true;  // This is false if the reply goes to the output ring.
  TypeInfo reply{};              // The type of the reply that is expected.
  const PreparedSlot* prepared = nullptr;
  // At grid scope, `forward` stores its outcome here, and not in the outcome that all blocks share.
  wire::Outcome* staged_outcome = nullptr;
  BatchPlace place{};
};

// Gives each message a SendQuota whose count is zero, with no barrier other than the one between messages.
// Each group has two counts in `K2kShared::sends`. Its messages alternate between them, and each clears the
// other.
template <Scope Who>
class SendCounters {
 public:
  PERCH_DEVICE SendCounters(const LaunchContext& thread, const K2kView& k2k) : thread_(thread), k2k_(k2k) {}

  // Every thread of a group calls this for each of the group's messages. A call whose result is not used does
  // no harm, if a barrier follows it.
  [[nodiscard]] PERCH_DEVICE SendState<Who> next(wire::ReplyToken token = {}) {
    if constexpr (is_one_thread(Who)) return {k2k_, {}, token};
    auto& sends = k2k_.shared().sends;
    const unsigned group = Who == Scope::Warp ? thread_.warp_rank() : 0;
    if ((Who == Scope::Warp ? thread_.lane() : thread_.thread_rank()) == 0) sends[row_][group] = 0;
    row_ ^= 1U;
    return {k2k_, {&k2k_.unaggregated(sends[row_][group])}, token};
  }

 private:
  const LaunchContext& thread_;
  K2kView k2k_;
  unsigned row_ = 0;
};

}  // namespace perch::detail
