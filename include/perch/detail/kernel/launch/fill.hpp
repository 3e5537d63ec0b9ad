// The body of the loop that fills an array with one value.
#pragma once

#include <span>

#include "perch/copyable.hpp"
#include "perch/detail/kernel/thread_group.hpp"

namespace perch::detail {

// Narrow stores cannot keep the memory busy. So if the elements tile aligned groups of 16 bytes, each index
// stands for one such group. The first and the last group may be only partly inside the array.
template <class T>
class FillBody {
 public:
  FillBody(std::span<T> array, const T& value) : data_(array.data()), count_(array.size()), value_(value) {
    if constexpr (group_size > 1) {
      skipped_ = reinterpret_cast<std::uintptr_t>(data_) % sizeof(Vec16) / sizeof(T);
      for (std::size_t at = 0; at < sizeof(Vec16); at += sizeof(T))
        __builtin_memcpy(reinterpret_cast<std::byte*>(&group_) + at, static_cast<const void*>(&value),
                         sizeof(T));
    }
  }

  [[nodiscard]] std::uint64_t groups() const {
    return count_ == 0 ? 0 : div_ceil(skipped_ + count_, group_size);
  }

  PERCH_DEVICE void operator()(std::uint64_t group) const {
    const std::uint64_t first = greatest(group * group_size, skipped_) - skipped_;
    const std::uint64_t end = least((group + 1) * group_size - skipped_, count_);
    if (group_size > 1 && end - first == group_size) {
      *reinterpret_cast<Vec16*>(data_ + first) = group_;
      return;
    }
    PERCH_DETAIL_ROLLED
    for (std::uint64_t at = first; at < end; ++at) data_[at] = value_;
  }

 private:
  static constexpr std::size_t element_bytes = sizeof(T);
  static constexpr std::uint64_t group_size =
      alignof(T) == element_bytes && element_bytes < sizeof(Vec16) ? sizeof(Vec16) / element_bytes : 1;

  Vec16 group_{};
  T* data_;
  std::uint64_t count_;
  std::uint64_t skipped_ = 0;  // The first group has this many elements before the array.
  T value_;
};

}  // namespace perch::detail

template <class T>
inline constexpr bool perch::is_bitwise_copyable<perch::detail::FillBody<T>> = perch::is_bitwise_copyable<T>;
