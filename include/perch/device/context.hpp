// The first argument of a handler, through which it finds its group, fails, sends and spawns. This header
// also brings in the kernel that runs a handler, so with perch/device.hpp it is enough to spawn one.
#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "perch/detail/kernel/epoch.hpp"
#include "perch/detail/kernel/sched/item_invocation.hpp"
#include "perch/device/atomic.hpp"
#include "perch/device/channel_context.hpp"

namespace perch {

// A Context's bases are in a namespace with no functions. Otherwise argument-dependent lookup would offer
// Perch's internal functions to every unqualified call that a handler makes with its context.
namespace detail::context_base {

// A thread's context, without the calls that would wait for threads outside a group of this scope.
template <Scope Who>
struct GroupContext;

template <>
struct GroupContext<Scope::Block> : LaunchContext {
  PERCH_DEVICE GroupContext(const LaunchContext& thread, GridWorkspace* /*workspace*/)
      : LaunchContext(thread) {}
  void sync_cluster() const = delete;  // perch: this needs a handler of grid scope, or a hook
  template <class Which>
  void writer(auto, auto) const = delete;  // perch: a channel needs a handler of grid scope
  template <class Which>
  void reader(auto) const = delete;  // perch: a channel needs a handler of grid scope
};

template <>
struct GroupContext<Scope::Warp> : GroupContext<Scope::Block> {
  using GroupContext<Scope::Block>::GroupContext;
  void sync_block() const = delete;              // perch: this needs a handler of block scope
  void block_any(bool) const = delete;           // perch: this needs a handler of block scope
  void block_scan(auto, auto) const = delete;    // perch: this needs a handler of block scope
  void block_reduce(auto, auto) const = delete;  // perch: this needs a handler of block scope
};

template <>
struct GroupContext<Scope::Thread> : GroupContext<Scope::Warp> {
  using GroupContext<Scope::Warp>::GroupContext;
  void sync_warp() const = delete;              // perch: this needs a handler of warp or block scope
  void ballot(bool) const = delete;             // perch: this needs a handler of warp or block scope
  void warp_any(bool) const = delete;           // perch: this needs a handler of warp or block scope
  void warp_all(bool) const = delete;           // perch: this needs a handler of warp or block scope
  void shuffle(auto, unsigned) const = delete;  // perch: this needs a handler of warp or block scope
  void warp_scan(auto, auto) const = delete;    // perch: this needs a handler of warp or block scope
  void warp_reduce(auto, auto) const = delete;  // perch: this needs a handler of warp or block scope
};

template <>
struct GroupContext<Scope::Serial> : GroupContext<Scope::Thread> {
  using GroupContext<Scope::Thread>::GroupContext;
};

// The context of a scheduled handler of block scope. It has a block's collectives, for the workers alone.
template <class Handler>
struct WorkerContext : GroupContext<Scope::Warp> {
  using GroupContext<Scope::Warp>::GroupContext;

  [[nodiscard]] PERCH_DEVICE bool block_any(bool vote) const {
    return block_reduce(vote, [](bool a, bool b) { return a || b; });
  }
  template <class T, class Combine>
  [[nodiscard]] PERCH_DEVICE T block_scan(const T& value, const Combine& combine) const {
    return workers().template scan<false>(*this, value, combine);
  }
  template <class T, class Combine>
  [[nodiscard]] PERCH_DEVICE T block_reduce(const T& value, const Combine& combine) const {
    return workers().template scan<true>(*this, value, combine);
  }

 private:
  [[nodiscard]] PERCH_DEVICE const WorkerGroup& workers() const {
    return static_cast<const Context<Handler>&>(*this).invocation_.workers;
  }
};

}  // namespace detail::context_base

namespace detail {

// The scheduler warp takes no part in a handler, so a scheduled one cannot use the hardware's block barrier.
template <class Handler>
inline constexpr Scope barrier_scope =
    Scheduled<Handler> ? least(scope_of<Handler>(), Scope::Warp) : scope_of<Handler>();

template <class Handler>
using ContextBase =
    std::conditional_t<barrier_scope<Handler> == Scope::Grid, ChannelContext<Handler>,
                       std::conditional_t<Scheduled<Handler> && scope_of<Handler>() == Scope::Block,
                                          context_base::WorkerContext<Handler>,
                                          context_base::GroupContext<barrier_scope<Handler>>>>;

}  // namespace detail

/// The first argument of a handler. It is a LaunchContext, and at grid scope a ChannelContext. The threads
/// that handle one message are its group, which the handler's `Scope` sets. Barriers and reductions that
/// reach beyond the group do not compile.
///
/// A handler that declares `MaxSends` can send to kernels, and one that declares `MaxSpawns` is scheduled
/// and can `spawn`. The group of a scheduled handler of block scope is every warp but the scheduler's. Its
/// barrier is therefore `sync`, and `sync_block` does not compile. Its `block_reduce`, `block_scan` and
/// `block_any` cover the group.
template <class Handler>
class Context : public detail::ContextBase<Handler> {
  static constexpr Scope scope = detail::scope_of<Handler>();
  static constexpr bool is_scheduled = detail::Scheduled<Handler>;
  static constexpr bool is_worker_group = is_scheduled && scope == Scope::Block;
  using Invocation = detail::InvocationOf<Handler>;
  using Outcome = detail::wire::Outcome;
  using SendKind = detail::SendKind;

  // This does not use HandlerTraits, which needs the return type of every overload. One that returns `auto`
  // has none yet while it is being compiled.
  template <class Message>
  static constexpr std::uint32_t number_of =
      detail::number_in<Message>(typename detail::AcceptsOf<Handler>::type());

 public:
  /// @cond
  PERCH_DEVICE Context(const LaunchContext& thread, detail::GridWorkspace* workspace,
                       const Invocation& invocation)
      : detail::ContextBase<Handler>(thread, workspace), invocation_(invocation) {}
  /// @endcond
  ///@{
  /// A context cannot be copied, because it counts the handler's sends and holds the items that it has
  /// spawned. Pass it by reference.
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() = default;
  ///@}

  ///@{
  /// This thread's number in the group, and the number of threads in the group.
  [[nodiscard]] PERCH_DEVICE unsigned rank() const {
    if constexpr (is_worker_group) return invocation_.workers.rank();
    return scope == Scope::Grid    ? static_cast<unsigned>(this->global_rank())
           : scope == Scope::Block ? this->thread_rank()
           : scope == Scope::Warp  ? this->lane()
                                   : 0;
  }
  [[nodiscard]] PERCH_DEVICE unsigned size() const {
    if constexpr (is_worker_group) return invocation_.workers.size();
    // A scheduled kernel has only full warps.
    return scope == Scope::Grid    ? static_cast<unsigned>(this->global_size())
           : scope == Scope::Block ? this->block_size()
           : scope == Scope::Warp  ? (is_scheduled ? this->warp_size() : this->lane_count())
                                   : 1;
  }
  ///@}
  /// Whether this is the group's first thread. Its result is the reply.
  [[nodiscard]] PERCH_DEVICE bool is_leader() const { return rank() == 0; }
  /// Waits for every thread of the group, and makes their stores visible to one another.
  PERCH_DEVICE void sync() const {
    if constexpr (scope == Scope::Grid) this->sync_grid();
    if constexpr (scope == Scope::Block && !is_scheduled) this->sync_block();
    if constexpr (is_worker_group) invocation_.workers.sync(*this);
    if constexpr (scope == Scope::Warp) this->sync_warp();
  }

  /// Fails this message. Its caller or receiver gets `code` instead of a reply, `Metrics::failed` counts it,
  /// and the kernel goes on. The handler still returns as usual. Any thread of the group may call this, and
  /// the greatest code wins. A work item has no reply, so it is only counted, once, with its code, and fails
  /// its job if it has one.
  ///
  /// A `forward` still sends its message, and the failure is still counted. If this call comes first, in the
  /// leader or before a `sync`, the caller gets `code`. If the `forward` does, it gets the other kernel's
  /// reply.
  ///
  /// For a ServerCall this also does what `Responder::fail` does, so its caller gets the first code.
  PERCH_DEVICE void fail(std::uint32_t code) const {
    invocation_.fail(Outcome::make(Outcome::Kind::Failed, code));
  }

  /// Faults on purpose, as `LaunchContext::trap` does. Unless the handler is scheduled, it first answers the
  /// messages that the block has finished, and tells the host which block and message trapped.
  PERCH_DEVICE void trap() const {
    if constexpr (!is_scheduled)
      detail::report_trap(*invocation_.block, invocation_.sends.place, invocation_.type);
    LaunchContext::trap();
  }

  /// For a handler that returns a span, this is the reply's own slot, `max_message_size` bytes long. For a
  /// message from the host, that is in host memory. If the handler writes there and returns its first
  /// elements, nothing is copied. A handler that forwards must not write there. For any other handler it is
  /// empty.
  template <class T>
    requires(!is_scheduled)
  [[nodiscard]] PERCH_DEVICE std::span<T> reply_buffer() const {
    return {reinterpret_cast<typename detail::MessageTraits<T>::Element*>(invocation_.reply_slot.data()),
            invocation_.reply_slot.size() / sizeof(T)};
  }

  // NOLINTBEGIN(modernize-use-nodiscard): Metrics counts the refusals too.

  /// Queues an item, or a range of items, once the handler has returned. The item's handler sees this
  /// thread's stores. Each thread can call this `MaxSpawns` times. After that it gets `Status::TooManySends`,
  /// which `Metrics::spawns_refused` counts. A handler that accepts several types names the item's type, and
  /// not only its fields.
  ///
  /// With `PERCH_TRAITS` the result converts to a `Status`, and a handler that reads a refusal is responsible
  /// for the item. If it does not read it, the item is dropped, and `Kernel::wait_idle` throws. A handler
  /// that has the member `max_spawns` gets a plain `Status`, and Perch only prints that there were refusals.
  PERCH_DEVICE std::conditional_t<detail::HasTraits<Handler>, detail::SpawnStatus, Status> spawn(
      const typename Invocation::Item& item)
    requires is_scheduled
  {
    if constexpr (detail::HasTraits<Handler>)
      return invocation_.spawn(item);
    else
      return invocation_.spawn(item).peek();
  }

  /// Does the same for an item that must run in this block. No strategy moves it, and it runs before the
  /// items in that block's queue. Until it starts it counts as an open join. A block that does not exist
  /// fails the kernel.
  ///
  /// This and the next two calls are for a handler that declares `Joins`. Each counts against `MaxSpawns`.
  PERCH_DEVICE detail::SpawnStatus spawn(const typename Invocation::Item& item, OnBlock block)
    requires is_scheduled
  {
    require_joins();
    return invocation_.spawn(item, block);
  }

  ///@{
  /// Opens a join. Its `continuation` is spawned once `count` calls of `arrive` have taken effect, and sees
  /// the stores of all the items that made them. With a `count` of 0 it is spawned as usual, and the Join is
  /// empty. Beyond `MaxSpawns` the Join is empty too, and the continuation is dropped, so `Kernel::wait_idle`
  /// throws.
  [[nodiscard]] PERCH_DEVICE Join join(std::uint32_t count, const typename Invocation::Item& continuation)
    requires is_scheduled
  {
    require_joins();
    return invocation_.join(count, continuation);
  }
  [[nodiscard]] PERCH_DEVICE Join join(std::uint32_t count, const typename Invocation::Item& continuation,
                                       OnBlock block)
    requires is_scheduled
  {
    require_joins();
    return invocation_.join(count, continuation, block);
  }
  ///@}

  /// Counts once towards a join, after every thread of the group has returned from the handler. An arrival
  /// beyond the join's count fails the kernel. The result is as for `spawn`.
  PERCH_DEVICE detail::SpawnStatus arrive(Join join)
    requires is_scheduled
  {
    require_joins();
    return invocation_.arrive(join);
  }

  /// The result of the job that this item belongs to, or null if it belongs to none. It is in device memory,
  /// and the job's items share it, so they update it with atomics. The handler must accept a `JobCall`.
  [[nodiscard]] PERCH_DEVICE auto* job_result() const
    requires is_scheduled
  {
    return job().result();
  }
  /// Whether this item's job has been cancelled or is past its deadline, as far as the kernel knows yet. Such
  /// a job's later items are dropped, unless the handler has `Joins`. They then run so that they can arrive.
  [[nodiscard]] PERCH_DEVICE bool is_job_stopped() const
    requires is_scheduled
  {
    return job().is_stopped();
  }

  /// Sends this thread's message to a kernel, whose reply is dropped, or to every subscriber of a topic.
  ///
  /// This and the calls below are for a handler that declares `MaxSends`. Its group can send that many
  /// messages, and there is always space for them. A message that gets a status other than `Ok`, such as
  /// `NoRoute` or `TooManySends`, was not sent, and counts against that limit only until the call returns.
  /// At grid scope only the threads of block 0 can send, and the others get `InvalidState`. A scheduled
  /// handler has only this and `warp_send`.
  template <class Message, class Reply>
  PERCH_DEVICE Status send(Address<Message, Reply> to, const std::type_identity_t<Message>& message) {
    return invocation_.send(name_of(to), message, {});
  }

  /// Passes a call on. If the status is not `Ok`, this handler still has the call, and must end it.
  template <class Message, class Reply>
  [[nodiscard]] PERCH_DEVICE Status send(Address<ServerCall<Message, Reply>> to,
                                         const std::type_identity_t<ServerCall<Message, Reply>>& call) {
    return invocation_.send(name_of(to), call, {});
  }

  /// Sends a span, which every lane of the warp passes and helps to copy. It counts as one send.
  template <class T, class Reply>
  PERCH_DEVICE Status warp_send(Address<std::span<const T>, Reply> to,
                                std::type_identity_t<std::span<const T>> message) {
    static_assert(!detail::is_one_thread(scope), "perch: warp_send needs a handler of warp or block scope");
    return invocation_.send(name_of(to), message, {}, detail::WholeWarp{*this});
  }

  /// Sends a request whose reply comes to this block as a message, so the handler must accept the reply's
  /// type. A block handles its replies in the order in which it asked. It cannot ask itself.
  template <class Message, class Reply>
    requires(!is_scheduled)
  PERCH_DEVICE Status ask(Address<Message, Reply> to, const std::type_identity_t<Message>& message) {
    constexpr std::uint32_t type = number_of<Reply>;
    static_assert(type < detail::wire::max_types,
                  "perch: to ask, a handler must accept the type of the answer");
    return invocation_.send(name_of(to), message, {SendKind::Ask, detail::MessageTraits<Reply>::info, type});
  }

  /// `return ctx.forward(to, message);` sends the leader's message, and lets its receiver reply. That reply
  /// goes to whoever waits for the current message's: a host's `call`, or a kernel's `ask`. If the message
  /// cannot be sent, they get the status instead. It may be sent at once, or as late as the handler's return.
  /// The handler's return type is the address's reply type. If it always forwards it can be `auto`, but nvcc
  /// lets the host see that only if the operator is `constexpr`.
  template <class Message, class Reply>
    requires(!is_scheduled)
  PERCH_DEVICE constexpr std::conditional_t<std::is_void_v<Reply>, void, detail::Deferred<Reply>> forward(
      Address<Message, Reply> to, const std::type_identity_t<Message>& message) {
    if (is_leader()) invocation_.forward(name_of(to), message, detail::MessageTraits<Reply>::info);
    detail::end_basic_block();
    if constexpr (!std::is_void_v<Reply>) return detail::Deferred<Reply>();
  }
  // NOLINTEND(modernize-use-nodiscard)

  /// This block's own address for one of its message types. `Address::block` turns it into another block's.
  /// At grid scope it is the kernel's one address, in every block.
  template <class Message>
    requires(!is_scheduled)
  [[nodiscard]] PERCH_DEVICE constexpr auto self() const {
    static_assert(detail::HasK2k<Handler>,
                  "perch: to send to kernels, a handler declares max_sends; add perch::MaxSends{n} to its "
                  "PERCH_TRAITS");
    constexpr std::uint32_t type = number_of<Message>;
    static_assert(type < detail::wire::max_types, "perch: this type is not in the handler's Accepts");
    detail::DestinationId own = invocation_.sends.k2k.self(type);
    if constexpr (scope == Scope::Grid) own.block = 0;
    return Address<Message, typename detail::ReplyTo<Handler, Message>::type>(own);
  }

 private:
  friend class detail::Dispatcher<Handler>;
  friend struct detail::context_base::WorkerContext<Handler>;
  friend class detail::ItemDispatcher<Handler>;

  [[nodiscard]] PERCH_DEVICE const auto& job() const {
    static_assert(detail::WorkTypes<Handler>::has_jobs,
                  "perch: job_result and is_job_stopped are for a handler that accepts a perch::JobCall");
    return invocation_.job;
  }

  static constexpr void require_joins() {
    static_assert(
        detail::HasJoins<Handler>,
        "perch: to join items or name their block, add perch::Joins{} to the handler's PERCH_TRAITS");
  }

  mutable Invocation invocation_;  // `fail` is const.
};

}  // namespace perch
