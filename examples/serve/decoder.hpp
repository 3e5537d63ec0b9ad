// The handler of the token server. The whole grid advances up to 16 sequences by one token in each step. A
// step is a message that the kernel sends to itself, so new requests, new weights and the end of a lease all
// come between two steps.
#pragma once

#include <array>
#include <cstdint>
#include <perch/perch.hpp>

#include "model.hpp"

namespace serve {

struct Prompt {
  std::uint32_t token;
  std::uint32_t length;  // The caller wants this many tokens, and at least one.
};

struct Token {
  std::uint32_t value;
  std::uint32_t version;  // This says which weights made it.
};

struct Weights {
  const std::uint32_t* values;
  std::uint32_t version;
};

// The kernel has room for this many requests, so it is also its `output_queue_capacity`.
inline constexpr std::uint32_t max_requests = 256;
inline constexpr std::uint32_t max_sequences = 16;
inline constexpr unsigned block_size = 256;

struct Step {
  std::array<std::uint32_t, max_sequences> tokens;
  std::uint32_t count;
};

// Only block 0 can send, so only its copy of the state holds requests. A Step tells the others what they
// need.
template <perch::Tracing Traces>
struct Decoder {
  using Request = perch::ServerCall<Prompt, perch::ReplyStream<Token>>;
  using Accepts = perch::Messages<Request, Step, Weights>;
  using Context = perch::Context<Decoder>;
  PERCH_TRAITS(perch::Scope::Grid, perch::MaxSends{1}, perch::MaxBlockSize{block_size}, Traces);

  Weights weights{};
  std::array<Request, max_sequences> running{};
  std::array<Request, max_requests> waiting{};  // This is a ring.
  std::uint32_t running_count = 0;
  std::uint32_t first_waiting = 0;
  std::uint32_t waiting_count = 0;

  PERCH_DEVICE void operator()(Context& ctx, const Request& request) {
    if (!ctx.is_leader()) return;
    waiting[(first_waiting + waiting_count++) % max_requests] = request;
    if (running_count == 0) start_step(ctx);
  }

  PERCH_DEVICE void operator()(Context& ctx, Weights replacement) {
    if (ctx.thread_rank() == 0) weights = replacement;
  }

  PERCH_DEVICE void operator()(Context& ctx, const Step& step) {
    std::uint32_t next = 0;
    for (std::uint32_t first = 0; first < step.count; first += group) {
      const Sums sums = ctx.grid_reduce(partial_sums(ctx, step, first), AddSums{});
      for (std::uint32_t at = 0; at < group; ++at) {
        if (first + at == ctx.rank()) next = sums[at];
      }
    }
    if (ctx.block_rank() != 0) return;
    if (ctx.rank() < step.count) advance(running[ctx.rank()], next);
    ctx.sync_block();
    if (ctx.is_leader()) start_step(ctx);
  }

  // A grid reduces at most 32 bytes at once, which is the sums of this many sequences.
  static constexpr std::uint32_t group = 8;
  using Sums = std::array<std::uint32_t, group>;
  struct AddSums {
    constexpr Sums operator()(Sums left, const Sums& right) const {
      for (std::uint32_t at = 0; at < group; ++at) left[at] += right[at];
      return left;
    }
  };

  [[nodiscard]] PERCH_DEVICE Sums partial_sums(const Context& ctx, const Step& step,
                                               std::uint32_t first) const {
    Sums sums{};
    for (std::uint32_t k = ctx.rank(); k < weight_count; k += ctx.size()) {
      const std::uint32_t weight = weights.values[k];
      for (std::uint32_t at = 0; at < group; ++at) {
        if (first + at < step.count) sums[at] += weight * hash(step.tokens[first + at] + k);
      }
    }
    return sums;
  }

  // Sets the length to zero once the call has ended. A slow reader's sequence repeats the step.
  PERCH_DEVICE void advance(Request& request, std::uint32_t next) const {
    Prompt& rest = request.message;
    perch::Status status = request.responder.emit({next, weights.version});
    if (status == perch::Status::OutputFull) return;
    rest = {next, rest.length - 1};
    if (status == perch::Status::Ok)
      status = rest.length == 0 ? request.responder.complete() : request.responder.status();
    if (status != perch::Status::Ok) rest.length = 0;
  }

  // Drops the sequences that have ended, and gives their places to waiting requests whose callers still wait.
  PERCH_DEVICE void start_step(Context& ctx) {
    std::uint32_t count = 0;
    for (std::uint32_t at = 0; at < running_count; ++at) {
      if (running[at].message.length > 0) running[count++] = running[at];
    }
    for (; count < max_sequences && waiting_count > 0; --waiting_count) {
      const Request& request = waiting[first_waiting++ % max_requests];
      if (request.responder.status() == perch::Status::Ok) running[count++] = request;
    }
    running_count = count;
    Step step{{}, count};
    for (std::uint32_t at = 0; at < max_sequences; ++at) step.tokens[at] = running[at].message.token;
    if (count > 0) ctx.send(ctx.template self<Step>(), step);
  }
};

}  // namespace serve
