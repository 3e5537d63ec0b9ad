// Declares atomics and fences for kernels. They follow the C++ memory model, with a scope added.
#pragma once

#include <atomic>
#include <bit>
#include <concepts>
#include <type_traits>

#include "perch/backend/primitives.hpp"
#include "perch/memory.hpp"

namespace perch {

namespace detail {

// Whether a floating-point minimum or maximum prefers `value` to `old`.
template <Update Operation, class T>
constexpr bool is_more_extreme(T value, T old) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
  const T low = Operation == Update::Min ? value : old;
  const T high = Operation == Update::Min ? old : value;
  // Equal numbers have different bits only if they are the two zeros.
  if (low == high) return std::bit_cast<Bits>(low) < std::bit_cast<Bits>(high);
  return low < high || (old != old && value == value);  // NOLINT(misc-redundant-expression): these find NaNs.
}

}  // namespace detail

/// Like `std::atomic_ref`, for a number of 4 or 8 bytes in shared, device or coherent memory. Operations are
/// relaxed unless given an order. The host's side of a word in coherent memory is `std::atomic_ref`.
template <class T, MemoryScope Reach = MemoryScope::Device>
class AtomicRef {
  static_assert(std::is_arithmetic_v<T> && !std::is_const_v<T> && (sizeof(T) == 4 || sizeof(T) == 8),
                "perch: an atomic is a writable integer or floating-point number of 4 or 8 bytes");

  using Order = std::memory_order;
  using Update = detail::Update;

 public:
  /// The word must be aligned to its size, and outlast this.
  PERCH_DEVICE explicit AtomicRef(T& word) : word_(&word) {}

  /// Reads the word. The order is `relaxed`, `acquire` or `seq_cst`.
  [[nodiscard]] PERCH_DEVICE T load(Order order = Order::relaxed) const {
    return detail::backend::atomic_load<Reach>(word_, order);
  }
  /// Writes the word. The order is `relaxed`, `release` or `seq_cst`.
  PERCH_DEVICE void store(T value, Order order = Order::relaxed) const {
    detail::backend::atomic_store<Reach>(word_, value, order);
  }
  /// Stores `desired` and returns true if the word equals `expected`, and otherwise sets `expected` to the
  /// word. It never fails spuriously.
  PERCH_DEVICE bool compare_exchange(T& expected, T desired, Order order = Order::relaxed) const {
    return detail::backend::atomic_compare_exchange<Reach>(word_, expected, desired, order);
  }

  // NOLINTBEGIN(modernize-use-nodiscard): many callers have no use for the old value.

  ///@{
  /// Changes the word in one step, and returns its old value. Integers wrap on overflow.
  PERCH_DEVICE T exchange(T value, Order order = Order::relaxed) const {
    return update<Update::Exchange>(value, order);
  }
  PERCH_DEVICE T fetch_add(T value, Order order = Order::relaxed) const {
    return update<Update::Add>(value, order);
  }
  PERCH_DEVICE T fetch_sub(T value, Order order = Order::relaxed) const {
    if constexpr (std::integral<T>) {
      return fetch_add(static_cast<T>(0 - static_cast<std::make_unsigned_t<T>>(value)), order);
    } else {
      return fetch_add(-value, order);
    }
  }
  PERCH_DEVICE T fetch_and(T value, Order order = Order::relaxed) const
    requires std::integral<T>
  {
    return update<Update::And>(value, order);
  }
  PERCH_DEVICE T fetch_or(T value, Order order = Order::relaxed) const
    requires std::integral<T>
  {
    return update<Update::Or>(value, order);
  }
  PERCH_DEVICE T fetch_xor(T value, Order order = Order::relaxed) const
    requires std::integral<T>
  {
    return update<Update::Xor>(value, order);
  }
  ///@}
  ///@{
  /// Keeps the lesser or the greater of the word and `value`, and returns the old word. For floating point, a
  /// number is preferred to a NaN, and −0 is less than +0, so the result does not depend on the threads'
  /// order.
  PERCH_DEVICE T fetch_min(T value, Order order = Order::relaxed) const {
    return keep_extreme<Update::Min>(value, order);
  }
  PERCH_DEVICE T fetch_max(T value, Order order = Order::relaxed) const {
    return keep_extreme<Update::Max>(value, order);
  }
  ///@}

 private:
  // Not all GPUs have an atomic minimum or maximum of floating-point numbers.
  template <Update Operation>
  PERCH_DEVICE T keep_extreme(T value, Order order) const {
    if constexpr (std::integral<T>) {
      return update<Operation>(value, order);
    } else {
      for (T old = load();;) {
        const bool replaces = detail::is_more_extreme<Operation>(value, old);
        // Only a relaxed operation may skip a write that changes nothing.
        if ((!replaces && order == Order::relaxed) || compare_exchange(old, replaces ? value : old, order))
          return old;
      }
    }
  }

  template <Update Operation>
  PERCH_DEVICE T update(T value, Order order) const {
    return detail::backend::atomic_update<Operation, Reach>(word_, value, order);
  }
  // NOLINTEND(modernize-use-nodiscard)

  T* word_;
};

/// Like `std::atomic_thread_fence`, among the threads that `Reach` covers.
template <MemoryScope Reach = MemoryScope::Device>
PERCH_DEVICE void fence(std::memory_order order = std::memory_order::acq_rel) {
  detail::backend::fence<Reach>(order);
}

namespace detail {

template <class T>
using SystemRef = AtomicRef<T, MemoryScope::System>;
template <class T>
using BlockRef = AtomicRef<T, MemoryScope::Block>;

}  // namespace detail
}  // namespace perch
