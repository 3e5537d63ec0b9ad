// Declares the type-erased parts of a completion queue. core/api/completion_queue.cpp defines the functions.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "perch/detail/abi/routing.hpp"

namespace perch::detail {

class CompletionState;

// Where completions come from: a call, which its kernel and ticket identify, or else a subscription.
struct CompletionSource {
  const TypeId* type = nullptr;  // This is the type in which the host keeps a value.
  std::shared_ptr<KernelInstance> kernel{};
  Ticket ticket{};
  std::shared_ptr<HostSubscriber> subscriber{};
};

// A copy of a value's bytes. It allocates only for a long value.
class ValueBytes {
 public:
  void assign(std::span<const std::byte> bytes) {
    size_ = bytes.size();
    if (size_ > short_.size())
      long_.assign(bytes.begin(), bytes.end());
    else if (size_ > 0)
      std::memcpy(short_.data(), bytes.data(), size_);
  }
  [[nodiscard]] std::span<const std::byte> view() const {
    return size_ > short_.size() ? std::span<const std::byte>(long_) : std::span(short_).first(size_);
  }

 private:
  alignas(wire::max_alignment) std::array<std::byte, 64> short_{};
  std::size_t size_ = 0;
  std::vector<std::byte> long_;
};

struct CompletionRecord {
  std::uint64_t tag = 0;
  Progress progress{};
  bool is_last = false;
  ValueBytes value{};
  // The last record of a source takes it over, because dropping the last reference to a kernel can enter the
  // driver, which a timed wait must not do. Any other record has only the type.
  CompletionSource source{};
};

// A suspended coroutine, which waits for one call.
struct Continuation {
  std::function<void()> resume{};
  CompletionRecord result{};
};

// Returns the record's value. Throws unless it has one, and that has this type.
[[nodiscard]] std::span<const std::byte> value_of(const CompletionRecord& record, const TypeId& type);

// These two take over the source, unless they throw. The first throws if `queue` is null.
void add(CompletionState* queue, CompletionSource source, std::uint64_t tag);
void add(CompletionState& queue, CompletionSource source, Continuation& continuation);
// Drops the call of a coroutine that is destroyed while it is suspended.
void forget(CompletionState& queue, const Continuation& continuation) noexcept;

}  // namespace perch::detail
