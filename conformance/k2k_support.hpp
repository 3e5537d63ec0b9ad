// The handlers that the K2K cases share. There are few, as each is slow to compile.
#pragma once

#include <functional>
#include <utility>

#include "support.hpp"

namespace conformance {

// A message that says who sent it, and how many that sender had sent to this receiver before.
struct Note {
  std::uint32_t sender, turn;

  friend bool operator==(const Note&, const Note&) = default;
};

struct Take {};

// Checks that every sender's Notes come once each and in order, and counts them.
struct Sink {
  using Accepts = perch::Messages<Note, Take>;
  static constexpr unsigned max_sends = 0;
  static constexpr std::uint32_t most_senders = 256;

  struct Count {
    std::uint32_t notes, faults;

    friend bool operator==(const Count&, const Count&) = default;
  };

  std::array<std::uint32_t, most_senders> next{};
  Count count{};

  PERCH_DEVICE std::uint32_t operator()(perch::Context<Sink>& ctx, Note note) {
    if (note.turn >= fail_with) ctx.fail(note.turn - fail_with);
    if (!ctx.is_leader() || note.turn >= fail_with) return 0;
    ++count.notes;
    if (next[note.sender]++ != note.turn) ++count.faults;
    return note.turn;
  }
  PERCH_DEVICE Count operator()(perch::Context<Sink>& /*ctx*/, Take /*take*/) const { return count; }
};

using NoteAddress = perch::Address<Note>;

// Has a Source send this many Notes, one for each message to itself. The reply is the status of the first.
struct Emit {
  NoteAddress to;
  std::uint32_t count;
};
// The same Source asks instead, and goes on as each answer comes.
struct Inquire {
  perch::Address<Note, std::uint32_t> to;
  std::uint32_t count;
  std::uint32_t failure = 0;          // A code for the receiver to fail with.
  std::uint32_t for_each_answer = 1;  // Questions.
};

struct Source {
  using Accepts = perch::Messages<Emit, Inquire, std::uint32_t, perch::Unanswered, Note, Take>;
  using NoSends = perch::Messages<perch::Unanswered, Note, Take>;
  static constexpr unsigned max_sends = 2;

  struct Log {
    std::uint32_t sent, answered, faults, served, unanswered;
    perch::Unanswered last;
  };

  std::uint32_t id = 0;  // Of block 0.
  Log log{};
  Inquire inquiry{};

  PERCH_DEVICE Status operator()(perch::Context<Source>& ctx, Emit emit) {
    if (!ctx.is_leader()) return Status::Ok;
    const Status status = ctx.send(emit.to, next_note(ctx));
    if (status != Status::Ok) return status;
    ++log.sent;
    if (emit.count > 1) ctx.send(ctx.self<Emit>(), {emit.to, emit.count - 1});
    return status;
  }
  PERCH_DEVICE Status operator()(perch::Context<Source>& ctx, Inquire more) {
    if (!ctx.is_leader()) return Status::Ok;
    inquiry = {more.to, inquiry.count + more.count, more.failure, more.for_each_answer};
    return ask_next(ctx);
  }
  PERCH_DEVICE void operator()(perch::Context<Source>& ctx, std::uint32_t answer) {
    if (!ctx.is_leader()) return;
    if (answer != log.answered++) ++log.faults;
    for (std::uint32_t asked = 0; asked < inquiry.for_each_answer && inquiry.count > 0; ++asked)
      ask_next(ctx);
  }
  PERCH_DEVICE void operator()(perch::Context<Source>& ctx, perch::Unanswered why) {
    if (!ctx.is_leader()) return;
    ++log.unanswered;
    log.last = why;
  }
  PERCH_DEVICE std::uint32_t operator()(perch::Context<Source>& ctx, Note note) {
    if (ctx.is_leader()) ++log.served;
    return note.turn;
  }
  PERCH_DEVICE Log operator()(perch::Context<Source>& /*ctx*/, Take /*take*/) const { return log; }

  [[nodiscard]] PERCH_DEVICE Note next_note(const perch::LaunchContext& ctx) const {
    return {id + static_cast<std::uint32_t>(ctx.block_rank()), log.sent};
  }
  PERCH_DEVICE Status ask_next(perch::Context<Source>& ctx) {
    const Status status =
        ctx.ask(inquiry.to, inquiry.failure != 0 ? Note{0, fail_with + inquiry.failure} : next_note(ctx));
    --inquiry.count;
    if (status == Status::Ok) ++log.sent;
    return status;
  }
};

// A number on its way along a line or round a ring of Stages. With `copies` past one it multiplies.
struct Token {
  std::uint32_t hops, value, copies = 1;
};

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

// Sends runs, large values, and a pointer to what it has just written. A warp handles each.
struct Bulk {
  using Run = std::span<const std::uint16_t>;
  using Sheet = std::array<std::uint32_t, 100>;
  using Page = std::array<std::uint16_t, 185>;
  struct Pointer {
    const std::uint32_t* words;
    std::uint32_t value;
  };
  using Accepts = perch::Messages<std::uint32_t, Run, Sheet, Pointer, Page>;
  static constexpr auto scope = perch::Scope::Warp;
  static constexpr unsigned max_sends = 3;
  static constexpr unsigned max_block_size = 128;
  static constexpr std::uint32_t pointed_words = 256;
  std::uint32_t* scratch = nullptr;
  perch::Address<Run, std::uint32_t> runs{};
  perch::Address<Sheet, std::uint32_t> sheets{};
  perch::Address<Pointer, std::uint32_t> pointers{};
  perch::Address<Page, std::uint32_t> pages{};

  template <class Numbers>
  PERCH_DEVICE static std::uint32_t weigh(const Numbers& numbers) {
    std::uint32_t sum = 0;
    for (std::uint32_t at = 0; at < numbers.size(); ++at) sum += (at + 1) * numbers[at];
    return sum;
  }

  PERCH_DEVICE std::uint32_t operator()(perch::Context<Bulk>& ctx, Run run) const {
    if (runs == decltype(runs)()) {
      if (ctx.is_leader()) perch::AtomicRef(*scratch).fetch_add(weigh(run));
      return weigh(run);
    }
    if (ctx.warp_send(runs, run) == Status::Ok && ctx.warp_send(runs, run) != Status::Ok) ctx.fail(1);
    return ctx.forward(runs, run);
  }
  PERCH_DEVICE std::uint32_t operator()(perch::Context<Bulk>& ctx, const Page& page) const {
    if (pages == decltype(pages)()) return weigh(page);
    return ctx.forward(pages, page);
  }
  PERCH_DEVICE std::uint32_t operator()(perch::Context<Bulk>& ctx, const Sheet& sheet) const {
    if (sheets == decltype(sheets)()) return weigh(sheet);
    return ctx.forward(sheets, sheet);
  }
  PERCH_DEVICE std::uint32_t operator()(perch::Context<Bulk>& ctx, std::uint32_t value) const {
    for (std::uint32_t at = ctx.rank(); at < pointed_words; at += ctx.size()) scratch[at] = value;
    ctx.sync();
    return ctx.forward(pointers, {scratch, value});
  }
  PERCH_DEVICE std::uint32_t operator()(perch::Context<Bulk>& ctx, Pointer pointer) const {
    std::uint32_t seen = 0;
    for (std::uint32_t at = ctx.rank(); at < pointed_words; at += ctx.size())
      seen += pointer.words[at] == pointer.value ? 1U : 0U;
    return ctx.warp_reduce(seen, std::plus<>());
  }
};

// What a Bulk makes of these.
template <class Numbers>
std::uint32_t weigh(const Numbers& numbers) {
  return std::inner_product(numbers.begin(), numbers.end(),
                            counting<std::uint32_t>(numbers.size(), 1).begin(), 0U);
}

inline constexpr LaunchOptions tiny = LaunchOptions::single_block(4).with_k2k(true);

// How a case is run: the kernels' lease and mode, and whether each takes the whole card.
struct Weather {
  const char* name;
  std::chrono::nanoseconds lease;
  KernelMode mode;
  bool one_at_a_time;

  [[nodiscard]] LaunchOptions of(LaunchOptions options) const {
    options = options.with_lease(lease).with_mode(mode);
    if (!one_at_a_time) return options;
    const perch::Device device;
    return options
        .with_grid_size(std::max<std::size_t>(options.grid_size, device.info().multiprocessors / 2 + 1))
        .with_shared_memory(device.limits().max_shared_memory_per_block / 2 + 1);
  }

  friend std::ostream& operator<<(std::ostream& out, const Weather& weather) { return out << weather.name; }
};

inline constexpr std::array<Weather, 4> weathers{{{"Calm", 5ms, KernelMode::Persistent, false},
                                                  {"ShortLeases", 1ns, KernelMode::Persistent, false},
                                                  {"EventDriven", 5ms, KernelMode::EventDriven, false},
                                                  {"OneAtATime", 5ms, KernelMode::Persistent, true}}};

class K2kCase : public testing::Test {
 protected:
  const perch::Device device;
  const perch::Router router{device};

  // Each Stage appends its place, counted from 1. The last leads back to the first.
  std::vector<perch::Kernel<Stage>> ring_of(std::uint32_t count, const LaunchOptions& options) {
    const auto name = [&](std::uint32_t place) { return "stage " + std::to_string(place % count + 1); };
    std::vector<perch::Kernel<Stage>> stages;
    for (std::uint32_t place = 0; place < count; ++place)
      stages.push_back(device.spawn(name(place), Stage{{}, (place + 1) % 10}, options));
    for (std::uint32_t place = 0; place < count; ++place) {
      const auto firsts = [](std::size_t from, std::size_t to) { return from == 0 && to == 0; };
      stages[place].block(0).call(
          router.route<Token, std::uint32_t>(name(place), name(place + 1), firsts).block(0));
    }
    return stages;
  }

  void settle(const std::vector<perch::KernelName>& kernels) { router.wait_idle(kernels, ample); }
};

}  // namespace conformance
