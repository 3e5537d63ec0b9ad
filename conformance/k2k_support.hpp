// The handlers, stress conditions and fixture that the K2K cases share. There are few handlers because each
// is slow to compile.
#pragma once

#include <functional>
#include <utility>

#include "support.hpp"

namespace conformance {

// A message that carries its sender's id and the sender's sequence number.
struct SeqMessage {
  std::uint32_t sender, seq;

  friend bool operator==(const SeqMessage&, const SeqMessage&) = default;
};

struct GetStats {};

// Counts SeqMessages, and checks that each sender's arrive exactly once and in order.
struct Sink {
  using Accepts = perch::Messages<SeqMessage, GetStats>;
  static constexpr unsigned max_sends = 0;
  static constexpr std::uint32_t max_senders = 256;

  struct Stats {
    std::uint32_t messages, out_of_order;

    friend bool operator==(const Stats&, const Stats&) = default;
  };

  std::array<std::uint32_t, max_senders> next{};
  Stats stats{};

  PERCH_DEVICE std::uint32_t operator()(perch::Context<Sink>& ctx, SeqMessage message) {
    if (message.seq >= fail_with) ctx.fail(message.seq - fail_with);
    if (!ctx.is_leader() || message.seq >= fail_with) return 0;
    ++stats.messages;
    if (next[message.sender]++ != message.seq) ++stats.out_of_order;
    return message.seq;
  }
  PERCH_DEVICE Stats operator()(perch::Context<Sink>& /*ctx*/, GetStats /*request*/) const { return stats; }
};

using SeqAddress = perch::Address<SeqMessage>;

// Tells a Source to send `count` SeqMessages. It sends one, and then sends itself an Emit for the rest. The
// reply is the status of the first send.
struct Emit {
  SeqAddress to;
  std::uint32_t count;
};
// Tells a Source to make `count` requests. It makes one at once, and more as each reply arrives.
struct Ask {
  perch::Address<SeqMessage, std::uint32_t> to;
  std::uint32_t count;
  // If this is not zero, the receiver fails the request with this code.
  std::uint32_t failure = 0;
  std::uint32_t requests_per_reply = 1;  // Each reply triggers this many more requests.
};

struct Source {
  using Accepts = perch::Messages<Emit, Ask, std::uint32_t, perch::Unanswered, SeqMessage, GetStats>;
  using NoSends = perch::Messages<perch::Unanswered, SeqMessage, GetStats>;
  static constexpr unsigned max_sends = 2;

  struct Log {
    std::uint32_t sent, replied, out_of_order, served, unanswered;
    perch::Unanswered last;
  };

  std::uint32_t id = 0;  // Block b sends as id + b.
  Log log{};
  Ask pending{};

  PERCH_DEVICE Status operator()(perch::Context<Source>& ctx, Emit emit) {
    if (!ctx.is_leader()) return Status::Ok;
    const Status status = ctx.send(emit.to, next_message(ctx));
    if (status != Status::Ok) return status;
    ++log.sent;
    if (emit.count > 1) ctx.send(ctx.self<Emit>(), {emit.to, emit.count - 1});
    return status;
  }
  PERCH_DEVICE Status operator()(perch::Context<Source>& ctx, Ask more) {
    if (!ctx.is_leader()) return Status::Ok;
    pending = {more.to, pending.count + more.count, more.failure, more.requests_per_reply};
    return ask_next(ctx);
  }
  PERCH_DEVICE void operator()(perch::Context<Source>& ctx, std::uint32_t reply) {
    if (!ctx.is_leader()) return;
    if (reply != log.replied++) ++log.out_of_order;
    for (std::uint32_t asked = 0; asked < pending.requests_per_reply && pending.count > 0; ++asked)
      ask_next(ctx);
  }
  PERCH_DEVICE void operator()(perch::Context<Source>& ctx, perch::Unanswered reason) {
    if (!ctx.is_leader()) return;
    ++log.unanswered;
    log.last = reason;
  }
  PERCH_DEVICE std::uint32_t operator()(perch::Context<Source>& ctx, SeqMessage message) {
    if (ctx.is_leader()) ++log.served;
    return message.seq;
  }
  PERCH_DEVICE Log operator()(perch::Context<Source>& /*ctx*/, GetStats /*request*/) const { return log; }

  [[nodiscard]] PERCH_DEVICE SeqMessage next_message(const perch::LaunchContext& ctx) const {
    return {id + static_cast<std::uint32_t>(ctx.block_rank()), log.sent};
  }
  PERCH_DEVICE Status ask_next(perch::Context<Source>& ctx) {
    const Status status = ctx.ask(
        pending.to, pending.failure != 0 ? SeqMessage{0, fail_with + pending.failure} : next_message(ctx));
    --pending.count;
    if (status == Status::Ok) ++log.sent;
    return status;
  }
};

// A value that is passed along a chain or ring of Stages. If `copies` is more than one, the Token multiplies
// at each hop.
struct Token {
  std::uint32_t hops, value, copies = 1;
};

// Appends its digit to a Token's value and forwards it, or replies once the Token has no hops left. A message
// that is an address sets the next Stage.
struct Stage {
  using Accepts = perch::Messages<Token, perch::Address<Token, std::uint32_t>>;
  static constexpr unsigned max_sends = 2;
  perch::Address<Token, std::uint32_t> next{};
  std::uint32_t digit = 0;

  PERCH_DEVICE std::uint32_t operator()(perch::Context<Stage>& ctx, Token token) const {
    const Token passed{token.hops - 1, token.value * 10 + digit, token.copies};
    if (token.hops == 0) return passed.value;
    for (std::uint32_t copy = 1; copy < token.copies && ctx.is_leader(); ++copy) ctx.send(next, passed);
    return ctx.forward(next, passed);
  }
  PERCH_DEVICE void operator()(perch::Context<Stage>& ctx, perch::Address<Token, std::uint32_t> to) {
    if (ctx.is_leader()) next = to;
  }
};

// Forwards spans, large arrays, and a pointer to memory that it has just written. If it has no target for a
// type, it replies with a checksum instead. A warp handles each message.
struct BulkForwarder {
  using Span = std::span<const std::uint16_t>;
  using Array32 = std::array<std::uint32_t, 100>;
  using Array16 = std::array<std::uint16_t, 185>;
  struct Pointer {
    const std::uint32_t* words;
    std::uint32_t value;
  };
  using Accepts = perch::Messages<std::uint32_t, Span, Array32, Pointer, Array16>;
  static constexpr auto scope = perch::Scope::Warp;
  static constexpr unsigned max_sends = 3;
  static constexpr unsigned max_block_size = 128;
  static constexpr std::uint32_t pointed_words = 256;
  std::uint32_t* scratch = nullptr;
  perch::Address<Span, std::uint32_t> span_target{};
  perch::Address<Array32, std::uint32_t> array32_target{};
  perch::Address<Pointer, std::uint32_t> pointer_target{};
  perch::Address<Array16, std::uint32_t> array16_target{};

  template <class Numbers>
  PERCH_DEVICE static std::uint32_t checksum(const Numbers& numbers) {
    std::uint32_t sum = 0;
    for (std::uint32_t i = 0; i < numbers.size(); ++i) sum += (i + 1) * numbers[i];
    return sum;
  }

  PERCH_DEVICE std::uint32_t operator()(perch::Context<BulkForwarder>& ctx, Span values) const {
    if (span_target == decltype(span_target)()) {
      if (ctx.is_leader()) perch::AtomicRef(*scratch).fetch_add(checksum(values));
      return checksum(values);
    }
    if (ctx.warp_send(span_target, values) == Status::Ok && ctx.warp_send(span_target, values) != Status::Ok)
      ctx.fail(1);
    return ctx.forward(span_target, values);
  }
  PERCH_DEVICE std::uint32_t operator()(perch::Context<BulkForwarder>& ctx, const Array16& array16) const {
    if (array16_target == decltype(array16_target)()) return checksum(array16);
    return ctx.forward(array16_target, array16);
  }
  PERCH_DEVICE std::uint32_t operator()(perch::Context<BulkForwarder>& ctx, const Array32& array32) const {
    if (array32_target == decltype(array32_target)()) return checksum(array32);
    return ctx.forward(array32_target, array32);
  }
  PERCH_DEVICE std::uint32_t operator()(perch::Context<BulkForwarder>& ctx, std::uint32_t value) const {
    for (std::uint32_t i = ctx.rank(); i < pointed_words; i += ctx.size()) scratch[i] = value;
    ctx.sync();
    return ctx.forward(pointer_target, {scratch, value});
  }
  PERCH_DEVICE std::uint32_t operator()(perch::Context<BulkForwarder>& ctx, Pointer pointer) const {
    std::uint32_t seen = 0;
    for (std::uint32_t i = ctx.rank(); i < pointed_words; i += ctx.size())
      seen += pointer.words[i] == pointer.value ? 1U : 0U;
    return ctx.warp_reduce(seen, std::plus<>());
  }
};

// Computes on the host what BulkForwarder::checksum computes on the device.
template <class Numbers>
std::uint32_t checksum(const Numbers& numbers) {
  return std::inner_product(numbers.begin(), numbers.end(),
                            iota_vector<std::uint32_t>(numbers.size(), 1).begin(), 0U);
}

inline constexpr LaunchOptions k2k_options = LaunchOptions::single_block(4).with_k2k(true);

// A stress condition sets the lease and mode of a case's kernels. With `one_at_a_time`, each kernel takes
// over half of the GPU, so that no two can be resident together.
struct StressCondition {
  const char* name;
  std::chrono::nanoseconds lease;
  KernelMode mode;
  bool one_at_a_time;

  // Whether a message from one kernel to another costs a launch.
  [[nodiscard]] bool takes_turns() const { return one_at_a_time || lease < 1ms || launches_block(); }

  [[nodiscard]] LaunchOptions apply(LaunchOptions options) const {
    options = options.with_lease(lease).with_mode(mode);
    // A block that has enough threads for the doorbell's packet takes another path than one that has not.
    if (mode == KernelMode::Persistent && options.block_size == k2k_options.block_size)
      options.block_size = 8;
    if (!one_at_a_time) return options;
    const perch::Device device;
    return options
        .with_grid_size(std::max<std::size_t>(options.grid_size, device.info().multiprocessors / 2 + 1))
        .with_shared_memory(device.limits().max_shared_memory_per_block / 2 + 1);
  }

  friend std::ostream& operator<<(std::ostream& out, const StressCondition& condition) {
    return out << condition.name;
  }
};

inline constexpr std::array<StressCondition, 4> stress_conditions{
    {{"Baseline", 5ms, KernelMode::Persistent, false},
     {"ShortLeases", 1ns, KernelMode::Persistent, false},
     {"EventDriven", 5ms, KernelMode::EventDriven, false},
     {"OneAtATime", 5ms, KernelMode::Persistent, true}}};

class K2kFixture : public testing::Test {
 protected:
  const perch::Device device;
  const perch::Router router{device};

  // Spawns a ring of Stages. Each appends its position, counted from 1, as a digit, and the last routes back
  // to the first.
  std::vector<perch::Kernel<Stage>> spawn_ring(std::uint32_t count, const LaunchOptions& options) {
    const auto name = [&](std::uint32_t position) { return "stage " + std::to_string(position % count + 1); };
    std::vector<perch::Kernel<Stage>> stages;
    for (std::uint32_t position = 0; position < count; ++position)
      stages.push_back(device.spawn(name(position), Stage{{}, (position + 1) % 10}, options));
    for (std::uint32_t position = 0; position < count; ++position) {
      const auto first_blocks = [](std::size_t from, std::size_t to) { return from == 0 && to == 0; };
      stages[position].block(0).call(
          router.route<Token, std::uint32_t>(name(position), name(position + 1), first_blocks).block(0));
    }
    return stages;
  }

  void wait_all_idle(const std::vector<perch::KernelName>& kernels) {
    router.wait_idle(kernels, long_timeout);
  }
};

}  // namespace conformance
