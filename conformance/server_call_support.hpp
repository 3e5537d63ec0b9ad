// The handler that the cases for deferred and streamed replies share.
#pragma once

#include "support.hpp"

namespace conformance {

// An item of three flagged words, each of which depends on its value, so that a torn or stale one shows.
struct Quad {
  std::uint32_t value, twice, thrice, negated;

  static constexpr Quad of(std::uint32_t value) { return {value, 2 * value, 3 * value, ~value}; }
  friend bool operator==(const Quad&, const Quad&) = default;
};

struct Inquiry {
  enum class Plan : std::uint8_t {
    Complete,  // The handler ends the call at once.
    Hold,      // It only keeps the responder.
    Fail,      // Its last thread calls Context::fail with the inquiry's id.
    Forward,   // It forwards the call, for the next kernel to hold.
    Replace,   // It forwards the held call that has the id before its own, and holds this one.
  };

  std::uint32_t id;
  Plan plan = Plan::Hold;
};
struct Subscribe {
  std::uint32_t id;
};

// Tells the kernel to use a responder that it has kept. The reply is the responder's status.
struct Act {
  enum class Kind : std::uint8_t { Complete, Fail, Ask, Emit, EndStream, FailStream };

  Kind kind;
  std::uint32_t id;
  std::uint32_t value = 0;
};

using Do = Act::Kind;
using InquiryCall = perch::ServerCall<Inquiry, Quad>;
using StreamCall = perch::ServerCall<Subscribe, perch::ReplyStream<Quad>>;

// What a Holder keeps, by the id of each call. The host can read it at any time.
struct Held {
  perch::Responder<Quad> inquiry;
  perch::Responder<perch::ReplyStream<Quad>> stream;
  std::uint32_t runs = 0;  // The last thread of the group sets this when it runs the handler.
};

template <perch::Scope Who, bool Forwards>
struct HolderTraits {
  PERCH_TRAITS(Who);
};
template <perch::Scope Who>
struct HolderTraits<Who, true> {
  PERCH_TRAITS(Who, perch::MaxSends{1});
};

template <perch::Scope Who, bool Forwards = false>
struct Holder : HolderTraits<Who, Forwards> {
  using Accepts = perch::Messages<InquiryCall, StreamCall, Act>;
  using Context = perch::Context<Holder>;

  Held* held = nullptr;
  perch::Address<InquiryCall> next{};

  PERCH_DEVICE void operator()(Context& ctx, const InquiryCall& call) const {
    const auto [id, plan] = call.message;
    if (ctx.rank() == ctx.size() - 1) {
      note_run(id);
      if (plan == Inquiry::Plan::Fail) ctx.fail(id);
    }
    if constexpr (Forwards) {
      if (plan == Inquiry::Plan::Forward) ctx.forward(next, {call.responder, {id, Inquiry::Plan::Hold}});
      if (plan == Inquiry::Plan::Replace) ctx.forward(next, {held[id - 1].inquiry, {id - 1}});
    }
    if (!ctx.is_leader() || plan == Inquiry::Plan::Forward) return;
    held[id].inquiry = call.responder;
    if (plan == Inquiry::Plan::Complete) call.responder.complete(Quad::of(id));
  }

  PERCH_DEVICE void operator()(Context& ctx, const StreamCall& call) const {
    if (ctx.rank() == ctx.size() - 1) note_run(call.message.id);
    if (ctx.is_leader()) held[call.message.id].stream = call.responder;
  }

  PERCH_DEVICE Status operator()(Context& ctx, Act act) const {
    if (!ctx.is_leader()) return Status::Ok;
    const Held& call = held[act.id];
    switch (act.kind) {
      case Act::Kind::Complete: return call.inquiry.complete(Quad::of(act.value));
      case Act::Kind::Fail: return call.inquiry.fail(act.value);
      case Act::Kind::Ask: return call.inquiry.status();
      case Act::Kind::Emit: return call.stream.emit(Quad::of(act.value));
      case Act::Kind::EndStream: return call.stream.complete();
      case Act::Kind::FailStream: return call.stream.fail(act.value);
    }
    return Status::InvalidArgument;
  }

  PERCH_DEVICE void note_run(std::uint32_t id) const {
    perch::AtomicRef<std::uint32_t, perch::MemoryScope::System>(held[id].runs).store(1);
  }
};

// Owns the memory in which Holders keep their responders.
class HeldCalls {
 public:
  explicit HeldCalls(std::size_t ids) : held_(perch::Device(), ids) {}

  template <class Handler>
  [[nodiscard]] perch::Kernel<Handler> spawn(const LaunchOptions& options, std::string_view name = "holder",
                                             perch::Address<InquiryCall> next = {}) {
    return perch::Device().spawn(name, Handler{{}, held_.data(), next}, options);
  }
  [[nodiscard]] bool has_run(std::uint32_t id) { return std::atomic_ref(held_[id].runs).load() != 0; }

 private:
  perch::CoherentBuffer<Held> held_;
};

using SerialHolder = Holder<perch::Scope::Serial>;
using ForwardingHolder = Holder<perch::Scope::Block, true>;

}  // namespace conformance
