// The reply to a call, before it has arrived.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "perch/detail/channel.hpp"

namespace perch {

template <class Handler>
class Port;

namespace detail {

// How the host keeps a reply of type T: the inverse of Owned.
template <class T>
struct Keep : Cargo<T> {};
template <class T>
struct Keep<std::vector<T>> : Cargo<std::span<const T>> {};

// Takes the tags out of a packet's body. With the size known this stays in registers.
template <class T>
T from_packet(const std::uint64_t* words) {
  const auto gather = [words]<std::size_t Index>(std::integral_constant<std::size_t, Index>) {
    constexpr std::size_t first = Index * 8 / wire::bytes_per_word;
    constexpr std::size_t skipped_bits = 8 * (Index * 8 % wire::bytes_per_word);
    const std::uint64_t low = (words[first] & wire::data_mask) >> skipped_bits;
    if constexpr ((first + 1) * wire::bytes_per_word >= sizeof(T))
      return low;
    else
      return low | words[first + 1] << (wire::tag_shift - skipped_bits);
  };
  const auto whole = [&]<std::size_t... Indices>(std::index_sequence<Indices...>) {
    return std::array{gather(std::integral_constant<std::size_t, Indices>{})...};
  }(std::make_index_sequence<(sizeof(T) + 7) / 8>{});
  return from_bytes<T>(std::as_bytes(std::span(whole)));
}

// Runs `operation(drain)`, and keeps the reply that it drains.
template <class Reply, class Operation>
Result<Reply> collect(const Operation& operation) {
  std::optional<Stored<Reply>> reply;
  const Progress progress = operation([&](Slots<const std::byte> slots) {
    if constexpr (Keep<Reply>::shape.bytes > 0 && Keep<Reply>::shape.fits(wire::max_packet_bytes)) {
      reply.emplace(from_packet<Reply>(reinterpret_cast<const std::uint64_t*>(slots.first)));
    } else {
      reply.emplace(Keep<Reply>::own(slots[0]));
    }
  });
  return result_of<Reply>(progress, std::move(reply));
}

template <class Reply>
Reply value_or_throw(const Actor& actor, Result<Reply>&& result, Consignment refused = {}) {
  if (!result) throw_status(actor, {result.status(), result.handler_code()}, refused);
  return std::move(result).value();
}

}  // namespace detail

/// A call in flight, from `call_async`. It may outlive its kernel's handle. If it is destroyed first, the
/// message is still handled and the reply is dropped. One thread uses it at a time.
template <class Reply>
class Future {
 public:
  /// One that is not `valid`. Its `ready`, `get` and `get_for` throw `Status::InvalidState`.
  Future() = default;
  ///@{
  /// Move-only. A move leaves its source not `valid`. Destroying it or assigning to it
  /// never waits for the reply.
  Future(const Future&) = delete;
  Future(Future&& other) noexcept { swap(other); }
  Future& operator=(const Future&) = delete;
  Future& operator=(Future&& other) noexcept {
    Future(std::move(other)).swap(*this);
    return *this;
  }
  ~Future() {
    if (valid_) detail::abandon_call(*actor_, ticket_);
  }
  ///@}

  /// Whether there is still a reply, or an error, to get.
  [[nodiscard]] bool valid() const noexcept { return valid_; }
  /// Whether `get` would return or throw at once.
  [[nodiscard]] bool ready() const { return detail::is_answered(actor(), ticket_); }

  /// Waits for the reply, and throws Error if there is none. The future stays valid after `Status::Inactive`,
  /// `Deadlock`, `Blocked` or `Timeout`.
  Reply get() {
    const detail::Actor& callee = actor();
    return detail::value_or_throw(callee, finish(detail::Wait::untimed()));
  }
  /// The same for a limited time, after which the status is `Timeout` and the future stays valid.
  Result<Reply> get_for(Timeout timeout) { return finish(detail::Wait::up_to(timeout)); }

 private:
  template <class Handler>
  friend class Port;

  Future(std::shared_ptr<detail::Actor> actor, detail::Ticket ticket)
      : actor_(std::move(actor)), ticket_(ticket), valid_(true) {}

  void swap(Future& other) noexcept {
    std::swap(actor_, other.actor_);
    std::swap(ticket_, other.ticket_);
    std::swap(valid_, other.valid_);
  }

  [[nodiscard]] detail::Actor& actor() const {
    if (!valid_) detail::throw_empty("this Future has no call: its reply was taken, or it was moved from");
    return *actor_;
  }

  Result<Reply> finish(detail::Wait wait) {
    Result<Reply> result = detail::collect<Reply>(
        [&](detail::Drain keep) { return detail::finish_call(actor(), ticket_, keep, wait); });
    valid_ = detail::is_pending(result.status());
    return result;
  }

  // Kept after the reply is taken: letting go of a kernel can enter the driver, which a timed wait must not.
  std::shared_ptr<detail::Actor> actor_;
  detail::Ticket ticket_{};
  bool valid_ = false;
};

}  // namespace perch
