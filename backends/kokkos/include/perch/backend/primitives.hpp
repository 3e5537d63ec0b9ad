// Declares the kernel entry and the device primitives of the CPU reference. docs/porting.md says what each
// must do.
#pragma once

#include <atomic>
#include <bit>
#include <cstring>

#include "perch/backend/macros.hpp"
#include "perch/detail/meta/function_ref.hpp"
#include "perch/detail/meta/type_name.hpp"
#include "perch/launch_config.hpp"
#include "perch/memory.hpp"

namespace perch::detail::backend {

// Each thread of a kernel runs this.
template <class Kernel>
void perch_kernel(const std::byte* argument) {
  Kernel::run(*reinterpret_cast<const typename Kernel::Argument*>(argument));
}

// A vendor's compiler gives each module an object like this. Its destructor waits up to two seconds for the
// module's resident launches, whose threads still run the module's code after they have reported that they
// left.
struct ModuleRegistration {
  constexpr ModuleRegistration() = default;
  ModuleRegistration(const ModuleRegistration&) = delete;
  ModuleRegistration& operator=(const ModuleRegistration&) = delete;
  ~ModuleRegistration();
};
// The priority has it destroyed after the module's other static objects, which may still call its kernels.
[[gnu::visibility("hidden"), gnu::init_priority(101)]] inline ModuleRegistration module_registration;

inline constexpr bool limits_threads_per_dim = true;
inline constexpr bool has_serial_loops = true;
template <class T>
inline constexpr bool has_placeholder = false;

Dim3 thread_idx();
Dim3 block_idx();
Dim3 block_dim();
Dim3 grid_dim();
unsigned warp_size();
std::byte* shared_memory();
std::byte* block_scratch(std::size_t bytes);
template <std::size_t Bytes>
std::byte* block_scratch() {
  return block_scratch(Bytes);
}

Dim3 cluster_dim();
unsigned rank_in_cluster();
std::byte* map_shared(std::byte* own, unsigned rank);

void sync_grid(std::uint32_t& arrivals);
void sync_cluster();
inline void sync_cluster_shared_only() { sync_cluster(); }
void sync_block();
bool block_any(bool vote);
void sync_warp();
std::uint64_t ballot(bool vote);
inline bool warp_any(bool vote) { return ballot(vote) != 0; }
inline std::uint32_t count_bits(std::uint64_t lanes) {
  return static_cast<std::uint32_t>(std::popcount(lanes));
}
inline std::uint32_t lowest_bit(std::uint32_t bits) {
  return static_cast<std::uint32_t>(std::countr_zero(bits));
}
std::uint32_t shuffle(std::uint32_t value, unsigned source);
inline std::uint32_t shuffle_xor(std::uint32_t value, unsigned mask) {
  return shuffle(value, static_cast<unsigned>(rank_of(thread_idx(), block_dim()) % warp_size()) ^ mask);
}

// A launch starts only once the previous one has ended.
inline void wait_for_previous_launch() {}
inline void allow_next_launch() {}

std::uint64_t ticks();
void sleep(std::uint32_t nanoseconds);
bool wait_on(std::uint64_t& wake_word, std::uint64_t until);
void trap(const char* cause = "it trapped");

inline constexpr bool checks_channels = true;
inline void reconverge() {}
void trap_in_channel(std::string_view channel, const char* cause, std::uint64_t number);
void poll_channel(std::string_view channel, std::uint32_t slot, FunctionRef<bool()> poll);
template <class Which>
void trap_in_channel(const char* cause, std::uint64_t number) {
  trap_in_channel(type_name<Which>(), cause, number);
}
template <class Which>
void poll_channel(std::uint32_t slot, FunctionRef<bool()> poll) {
  constexpr std::string_view channel = type_name<Which>();
  poll_channel(channel, slot, poll);
}

// Tells the block's scheduler what an atomic operation read, and whether it changed the word. The scheduler
// uses this to detect a spinning thread and run another.
void observe_atomic(const void* word, std::uint64_t found, bool changed);
// Follows an exchange or a compare-exchange that has replaced the word, and so may have taken a lock.
void observe_swap();

template <class T>
using WordBits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

template <class T>
T observed(const T* word, T found, T left) {
  using Bits = WordBits<T>;
  observe_atomic(word, std::bit_cast<Bits>(found), std::bit_cast<Bits>(found) != std::bit_cast<Bits>(left));
  return found;
}

// Every access is sequentially consistent, except in the checking mode of backends/kokkos/ordering.hpp. There
// these three give it the order that it asks for: before a store, after a load, and at a fence.
extern constinit bool checks_ordering;
void order_store(void* word, MemoryScope reach, std::memory_order order);
void order_load(void* word, MemoryScope reach, std::memory_order order);
void order_fence(MemoryScope reach, std::memory_order order);

template <MemoryScope Reach, class T>
T read_word(T* word) {
  if (!checks_ordering) return std::atomic_ref(*word).load();
  return Reach == MemoryScope::Block ? *word : std::atomic_ref(*word).load(std::memory_order::relaxed);
}

template <MemoryScope Reach, class T>
bool replace_word(T* word, T& expected, T desired, std::memory_order order) {
  if (!checks_ordering) return std::atomic_ref(*word).compare_exchange_strong(expected, desired);
  if constexpr (Reach == MemoryScope::Block) {
    const bool is_expected = std::bit_cast<WordBits<T>>(*word) == std::bit_cast<WordBits<T>>(expected);
    is_expected ? * word = desired : expected = *word;
    return is_expected;
  } else {
    order_store(word, Reach, order);
    return std::atomic_ref(*word).compare_exchange_strong(expected, desired, std::memory_order::relaxed);
  }
}

// Returns the old value.
template <Update Operation, MemoryScope Reach, class T>
T update_word(T* word, T value, std::memory_order order) {
  T old = read_word<Reach>(word);
  while (!replace_word<Reach>(word, old, updated<Operation>(old, value), order)) {
  }
  return old;
}

template <MemoryScope Reach, class T>
T atomic_load(T* word, std::memory_order order) {
  const T found = read_word<Reach>(word);
  if (checks_ordering) order_load(word, Reach, order);
  return observed(word, found, found);
}

template <MemoryScope Reach, class T>
void atomic_store(T* word, T value, std::memory_order order) {
  observed(word, update_word<Update::Exchange, Reach>(word, value, order), value);
}

inline WordPair load_pair(WordPair* pair) {
  return {atomic_load<MemoryScope::System>(&pair->low, std::memory_order::relaxed),
          atomic_load<MemoryScope::System>(&pair->high, std::memory_order::relaxed)};
}

inline void store_pair(WordPair* pair, WordPair value) {
  atomic_store<MemoryScope::System>(&pair->low, value.low, std::memory_order::relaxed);
  atomic_store<MemoryScope::System>(&pair->high, value.high, std::memory_order::relaxed);
}

template <MemoryScope Reach, class T>
bool atomic_compare_exchange(T* word, T& expected, T desired, std::memory_order order) {
  const bool swapped = replace_word<Reach>(word, expected, desired, order);
  if (checks_ordering) order_load(word, Reach, order);
  observed(word, expected, swapped ? desired : expected);
  if (swapped) observe_swap();
  return swapped;
}

template <Update Operation, MemoryScope Reach, class T>
T atomic_update(T* word, T value, std::memory_order order) {
  const T old = update_word<Operation, Reach>(word, value, order);
  if (checks_ordering) order_load(word, Reach, order);
  observed(word, old, updated<Operation>(old, value));
  if (Operation == Update::Exchange && old != value) observe_swap();
  return old;
}

template <MemoryScope Reach>
void fence(std::memory_order order) {
  if (checks_ordering) order_fence(Reach, order);
}

inline void fence_device_or_system(bool is_system, std::memory_order order) {
  is_system ? fence<MemoryScope::System>(order) : fence<MemoryScope::Device>(order);
}

using Vec16 = WordPair;
#define PERCH_DETAIL_TO_REGISTERS(value) (value)

}  // namespace perch::detail::backend
