// Implements CompletionQueue. A kernel cannot wake a host thread, so whoever wants a result polls the
// sources. That is the caller of `next`, and once the queue has a file descriptor also its watcher thread.
//
// Invariants
//  1. `lock_` guards the sources and `is_signalled_`. No code of the application runs under it, and no kernel
//     or subscription is destroyed under it.
//  2. The eventfd is readable exactly while `is_signalled_` is set. The watcher sets that when some source
//     has a result, and takes none itself. A caller clears it when it finds no result.
//  3. `changes_` advances after every change that can give a sleeping thread something to poll.
#include "perch/completion_queue.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include <system_error>

#include "core/api/completion_sources.hpp"
#include "core/k2k/message_types.hpp"
#include "core/support/change_counter.hpp"
#include "core/support/polling_budget.hpp"
#include "core/support/waiter.hpp"

namespace perch {
namespace detail {

class CompletionState : Noncopyable {
  using Ready = CompletionSources::Ready;
  using Lock = std::unique_lock<SpinLock>;

 public:
  explicit CompletionState(WaitPolicy policy) : policy_(policy) {}
  ~CompletionState() {
    if (!watcher_.joinable()) return;
    is_closing_ = true;
    changes_.advance();
    watcher_.join();
    close(fd_);
  }

  void add(CompletionSource& source, std::uint64_t tag, Continuation* continuation) {
    Lock lock = enter();
    const Runtime& runtime = source.kernel ? source.kernel->runtime() : runtime_of(*source.subscriber);
    host_spins_.store(runtime.tuning().host_spins, std::memory_order::relaxed);
    sources_.add(source, tag, continuation);
    lock.unlock();
    changes_.advance();
  }

  void forget(const Continuation& continuation) {
    CompletionSource dropped;
    const Lock lock = enter();
    dropped = sources_.forget(continuation);
  }

  [[nodiscard]] std::size_t cancel(std::uint64_t tag) {
    const Lock lock = enter();
    const std::size_t count = sources_.cancel(tag);
    changes_.advance();
    return count;
  }

  [[nodiscard]] std::size_t size() {
    const Lock lock = enter();
    return sources_.size();
  }

  [[nodiscard]] std::optional<CompletionRecord> take(Wait wait) {
    Waiter waiter = make_waiter(wait);
    bool ends_if_empty = waiter.is_untimed();
    // A coroutine may start a call that ends at once, again and again, so a wait whose time is up resumes
    // only about as many more as were waiting then.
    std::optional<std::size_t> resumptions_left;
    Sleeper sleeper{changes_.count()};
    for (bool is_first = true;; is_first = false) {
      Polled polled = poll(is_first);
      if (!polled.ready) {
        if (polled.sources == 0 && ends_if_empty) return std::nullopt;
        if (!waiter.spin(static_cast<std::uint32_t>(polled.sources) * 4 + 4) && !pause(waiter, sleeper))
          return std::nullopt;
        continue;
      }
      if (polled.ready->continuation == nullptr) return std::move(polled.ready->record);
      resume(*polled.ready);
      ends_if_empty = true;
      waiter.progressed();
      if (!resumptions_left && waiter.is_over()) resumptions_left = polled.sources + 1;
      if (resumptions_left && (*resumptions_left)-- == 0) break;
    }
    // An edge-triggered epoll needs a new event, because results may be left.
    if (const Lock lock = enter(); is_signalled_) eventfd_write(fd_, 1);
    return std::nullopt;
  }

  [[nodiscard]] int fd() {
    const Lock lock = enter();
    if (fd_ >= 0) return fd_;
    try {
      fd_ = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
      if (fd_ < 0) throw std::system_error(errno, std::generic_category());
      watcher_ = std::thread([this] { watch(); });
    } catch (const std::system_error& error) {
      if (fd_ >= 0) close(std::exchange(fd_, -1));
      raise(Status::OutOfMemory,
            "a CompletionQueue cannot make its file descriptor and thread: ", error.what());
    }
    return fd_;
  }

 private:
  struct Polled {
    std::optional<Ready> ready;
    std::size_t sources = 0;  // This many are left.
  };

  // What a thread keeps from one pause to the next.
  struct Sleeper {
    std::uint32_t seen = 0;  // This is the count of `changes_` before the last poll.
    PollingBudget budget{};
  };

  // A thread that polls would take the lock again before any other could, so it lets those go first.
  [[nodiscard]] Lock enter() {
    if (lock_.try_lock()) return {lock_, std::adopt_lock};
    ++contenders_;
    Lock lock(lock_);
    --contenders_;
    return lock;
  }
  [[nodiscard]] Lock enter_again() {
    while (contenders_.load(std::memory_order::relaxed) > 0) std::this_thread::yield();
    return Lock(lock_);
  }

  [[nodiscard]] Waiter make_waiter(Wait wait) const {
    return {wait, Pacing::of_queue(policy_, host_spins_.load(std::memory_order::relaxed))};
  }

  [[nodiscard]] Polled poll(bool is_first) {
    Lock lock = is_first ? enter() : enter_again();
    Polled polled;
    const bool has_result = sources_.poll(polled.ready);
    polled.sources = sources_.size();
    if (has_result == is_signalled_) return polled;
    // Either the watcher has to poll again, or the sleeping threads have missed a result, and would go on
    // sleeping as if the queue were idle.
    if (std::exchange(is_signalled_, false)) {
      eventfd_t count = 0;
      eventfd_read(fd_, &count);
    }
    lock.unlock();
    changes_.advance();
    return polled;
  }

  // The coroutine destroys its continuation while it runs.
  static void resume(Ready& ready) {
    ready.continuation->result = std::move(ready.record);
    std::exchange(ready.continuation->resume, nullptr)();
  }

  // A change restarts the pacing, because a call that was just added is likely to end soon.
  [[nodiscard]] bool pause(Waiter& waiter, Sleeper& sleeper) {
    const bool has_time = waiter.pause_by([&](Clock::duration longest) {
      changes_.sleep_while(sleeper.seen, sleeper.budget.shorten(longest, thread_cpu_time));
    });
    if (const std::uint32_t now = changes_.count(); std::exchange(sleeper.seen, now) != now)
      waiter.progressed();
    return has_time;
  }

  void watch() {
    Sleeper sleeper{changes_.count()};
    for (Waiter waiter = make_waiter(Wait::up_to(forever)); !is_closing_;) {
      if (watch_once()) {
        static_cast<void>(pause(waiter, sleeper));
      } else {
        changes_.sleep_while(sleeper.seen);
        sleeper = {changes_.count()};
        waiter = make_waiter(Wait::up_to(forever));
      }
    }
  }

  // Returns whether to poll again. At exit the driver unmaps the memory that this reads.
  [[nodiscard]] bool watch_once() {
    const DriverUse use(std::nothrow);
    const Lock lock = enter_again();
    if (!use || is_signalled_ || sources_.size() == 0) return false;
    if (!sources_.has_result()) return true;
    is_signalled_ = true;
    eventfd_write(fd_, 1);
    return false;
  }

  WaitPolicy policy_;
  std::atomic<bool> host_spins_ = false;  // This is a copy of Tuning::host_spins.
  SpinLock lock_;
  std::atomic<std::uint32_t> contenders_ = 0;
  CompletionSources sources_;
  bool is_signalled_ = false;
  int fd_ = -1;
  ChangeCounter changes_;
  std::atomic<bool> is_closing_ = false;
  std::thread watcher_;
};

namespace {

CompletionState& usable(CompletionState* queue) {
  require_not_forked();
  if (queue == nullptr) throw_empty("this CompletionQueue was moved from");
  return *queue;
}

}  // namespace

std::span<const std::byte> value_of(const CompletionRecord& record, const TypeId& type) {
  if (record.progress.status != Status::Ok) {
    const KernelInstance* const kernel = record.source.kernel.get();
    throw Error(record.progress.status,
                concat("perch: the completion with tag ", record.tag, " has no value: its status is ",
                       record.progress.status,
                       kernel != nullptr ? "; " + explain_status(*kernel, record.progress) : ""),
                record.progress.handler_code);
  }
  if (const TypeId& held = *record.source.type; !is_same_type(held, type, TypeOrigin::ThisProcess)) {
    raise(Status::WrongType, "the completion with tag ", record.tag, " holds ", held.name,
          note_if_same_name(held, type), ", not ", type.name);
  }
  return record.value.view();
}

void add(CompletionState* queue, CompletionSource source, std::uint64_t tag) {
  usable(queue).add(source, tag, nullptr);
}

void add(CompletionState& queue, CompletionSource source, Continuation& continuation) {
  usable(&queue).add(source, 0, &continuation);
}

void forget(CompletionState& queue, const Continuation& continuation) noexcept {
  if (!is_forked_child) queue.forget(continuation);
}

}  // namespace detail

CompletionQueue::CompletionQueue(WaitPolicy policy) {
  detail::require_not_forked();
  if (policy > WaitPolicy::Sleep)
    detail::raise(Status::InvalidArgument, "a CompletionQueue's policy is no value of WaitPolicy");
  state_ = detail::make_fork_safe<detail::CompletionState>(policy);
}

std::size_t CompletionQueue::cancel(std::uint64_t tag) const {
  return detail::usable(state_.get()).cancel(tag);
}
std::size_t CompletionQueue::size() const { return detail::usable(state_.get()).size(); }
int CompletionQueue::fd() const { return detail::usable(state_.get()).fd(); }

std::optional<Completion> CompletionQueue::take(detail::Wait wait) const {
  std::optional<detail::CompletionRecord> record = detail::usable(state_.get()).take(wait);
  if (!record) return std::nullopt;
  return Completion(std::move(*record));
}

}  // namespace perch
