// What the Exchange and a bridge know of a route whose other end is in another process.
//
// Each process has a bundle for it, with rings of one shape in host memory. The bridge is the receiver of the
// one and the sender of the other.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "core/waiter.hpp"
#include "perch/address.hpp"
#include "perch/detail/link.hpp"

namespace perch::detail {

// What a sender has to know of a kernel.
struct Inbox {
  Name name;
  std::uint32_t blocks;
  wire::RingShape shape;
};

// What keeps a kernel from going on.
struct Trouble {
  Status status = Status::Ok;
  std::string cause{};
};

// Whether the processes behind one bridge still answer.
class Frontier {
 public:
  // Names those that do not, or is empty.
  [[nodiscard]] std::string silence() const {
    const std::scoped_lock lock(mutex_);
    return silence_;
  }
  void set_silence(std::string text) {
    const std::scoped_lock lock(mutex_);
    silence_ = std::move(text);
  }

  std::atomic<bool> is_in_doubt = false;  // One is late, and may yet turn out to be silent.

 private:
  mutable std::mutex mutex_;  // Nothing else is locked under it.
  std::string silence_;
};

struct BorderTerms {
  Inbox receiver;
  std::string label;  // The other end, as errors call it.
  std::shared_ptr<const Frontier> frontier;
};

struct Border : BorderTerms {
  using Terms = BorderTerms;

  explicit Border(Terms terms) : BorderTerms(std::move(terms)) {}

  std::atomic<bool> is_refused = false;  // The receiver takes no more, and the sender must be told.
  std::atomic<bool> is_fed = true;       // At the receiver: letters may still come. The bridge clears it.
  std::atomic<Clock::time_point> moved_at = Clock::now();  // At the sender: when one was last taken, roughly.
};

}  // namespace perch::detail
