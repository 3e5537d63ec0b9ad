// A handler that makes, forwards and asks for long replies, which the cases on one GPU and between GPUs
// share.
#pragma once

#include "k2k_support.hpp"

namespace conformance {

// The first fits a packet but not a completion slot, and the second fits neither.
using MediumReply = std::array<std::uint16_t, 101>;
using LargeReply = std::array<std::uint16_t, 300>;
using SpanReply = std::span<const std::uint16_t>;

enum class Via : std::uint32_t { Forward, Ask, Send };  // NOLINT(*-enum-size): Want has no padding.

// A request for the numbers from `first` on. A kernel with no target replies, and any other passes it on.
template <class Reply>
struct Want {
  std::uint32_t first = 0;
  std::uint32_t length = 0;  // For a span.
  Via via = Via::Forward;
};

template <perch::Scope Who, perch::Ordering Order>
struct LongReplier {
  // An idle block dispatches its first type by itself, and a packet does not have the number of an
  // Unanswered.
  using Accepts = perch::Messages<perch::Unanswered, Want<MediumReply>, Want<LargeReply>, Want<SpanReply>,
                                  MediumReply, LargeReply, SpanReply>;
  PERCH_TRAITS(Who, Order, perch::MaxSends{1}, perch::MaxBlockSize{64});
  using Context = perch::Context<LongReplier>;
  template <class Reply>
  using Target = perch::Address<Want<Reply>, Reply>;

  std::uint32_t* total = nullptr;  // This sums the checksums of replies, and the statuses of refusals.
  Target<MediumReply> medium{};
  Target<LargeReply> large{};
  Target<SpanReply> span{};

  PERCH_DEVICE MediumReply operator()(Context& ctx, Want<MediumReply> want) const {
    return serve(ctx, want, medium);
  }
  PERCH_DEVICE LargeReply operator()(Context& ctx, Want<LargeReply> want) const {
    return serve(ctx, want, large);
  }
  PERCH_DEVICE SpanReply operator()(Context& ctx, Want<SpanReply> want) const {
    return serve(ctx, want, span);
  }
  PERCH_DEVICE void operator()(Context& ctx, const MediumReply& reply) const { add(ctx, reply); }
  PERCH_DEVICE void operator()(Context& ctx, const LargeReply& reply) const { add(ctx, reply); }
  PERCH_DEVICE void operator()(Context& ctx, SpanReply reply) const { add(ctx, reply); }
  PERCH_DEVICE void operator()(Context& ctx, perch::Unanswered why) const {
    if (ctx.is_leader()) perch::AtomicRef(*total).fetch_add(static_cast<std::uint32_t>(why.status));
  }

 private:
  PERCH_DEVICE void add(const Context& ctx, SpanReply reply) const {
    if (ctx.rank() == ctx.size() - 1) perch::AtomicRef(*total).fetch_add(BulkForwarder::checksum(reply));
  }

  template <class Reply>
  PERCH_DEVICE Reply serve(Context& ctx, Want<Reply> want, Target<Reply> target) const {
    if (target == Target<Reply>()) return make(ctx, want);
    const Via via = std::exchange(want.via, Via::Forward);
    if (via == Via::Forward) return ctx.forward(target, want);
    if (!ctx.is_leader()) return {};
    const Status status = via == Via::Ask ? ctx.ask(target, want) : ctx.send(target, want);
    perch::AtomicRef(*total).fetch_add(static_cast<std::uint32_t>(status));
    return {};
  }

  template <class Reply>
  PERCH_DEVICE static Reply make(Context& ctx, Want<Reply> want) {
    if (want.first >= fail_with) ctx.fail(want.first - fail_with);
    if constexpr (std::same_as<Reply, SpanReply>) {
      const std::span reply = ctx.template reply_buffer<std::uint16_t>().first(want.length);
      for (std::size_t at = ctx.rank(); at < reply.size(); at += ctx.size())
        reply[at] = static_cast<std::uint16_t>(want.first + at);
      return reply;
    } else {
      Reply reply{};
      // The bound keeps a compiler from unrolling this.
      for (std::size_t at = 0; at < reply.size() + want.length; ++at)
        reply[at] = static_cast<std::uint16_t>(want.first + at);
      return reply;
    }
  }
};

using BlockReplier = LongReplier<perch::Scope::Block, perch::Ordering::MessageOnly>;

// Calls and asks for each kind of reply through `first`, with spans of up to `longest` numbers. It returns
// what the asks add to the total.
template <class Handler>
std::uint32_t expect_long_replies(const perch::Kernel<Handler>& first, std::uint32_t longest,
                                  std::uint32_t seed) {
  const auto numbers = [&](std::size_t count) {
    return iota_vector<std::uint16_t>(count, static_cast<std::uint16_t>(seed));
  };
  std::uint32_t total = 0;
  const auto expect = [&]<class Reply>(Want<Reply> want, std::size_t length) {
    // Calls that are in flight together come through the ring, and a lone one through the doorbell.
    std::array futures{first.block(0).call_async(want), first.block(0).call_async(want)};
    for (auto& future : futures) EXPECT_TRUE(std::ranges::equal(future.get(), numbers(length))) << length;
    EXPECT_TRUE(std::ranges::equal(first.block(0).call(want), numbers(length))) << length;
    for (const Via via : {Via::Ask, Via::Send, Via::Ask})
      first.block(0).call(Want<Reply>{seed, want.length, via});
    total += 2 * checksum(numbers(length));
  };
  expect(Want<MediumReply>{seed}, MediumReply().size());
  expect(Want<LargeReply>{seed}, LargeReply().size());
  for (const std::uint32_t length : {longest, 0U, 1U, 33U}) expect(Want<SpanReply>{seed, length}, length);
  return total;
}

}  // namespace conformance
