// The calls and subscriptions of one completion queue, which it polls round-robin. Its owner serialises every
// use. Nothing here drops the last reference to a kernel or a subscription, except the destructor.
#pragma once

#include <algorithm>
#include <list>

#include "core/k2k/host_subscriber.hpp"
#include "core/support/noncopyable.hpp"
#include "perch/detail/abi/completion.hpp"

namespace perch::detail {

class CompletionSources : Noncopyable {
 public:
  struct Entry {
    CompletionSource source;
    std::uint64_t tag = 0;
    Continuation* continuation = nullptr;  // A coroutine's call has no tag.
    bool is_cancelled = false;             // Only a subscription uses this. A call has its own state.
  };
  struct Ready {
    CompletionRecord record;
    Continuation* continuation = nullptr;
  };

  ~CompletionSources() {
    for (const Entry& entry : entries_) abandon(entry.source);
  }

  [[nodiscard]] std::size_t size() const { return entries_.size(); }

  // A node is used again, so a steady flow of calls allocates nothing.
  void add(CompletionSource& source, std::uint64_t tag, Continuation* continuation) {
    if (spare_.empty()) spare_.emplace_back();
    spare_.front() = {std::move(source), tag, continuation};
    entries_.splice(entries_.end(), spare_, spare_.begin());
  }

  // Takes one result, if any source has one. Calls mostly end in the order in which they were added, so the
  // search starts after the last source that had a result.
  [[nodiscard]] bool poll(std::optional<Ready>& ready) {
    for (std::size_t left = entries_.size(); left > 0; --left) {
      if (cursor_ == entries_.end()) cursor_ = entries_.begin();
      const auto entry = cursor_++;
      if (entry->source.kernel && !is_complete(*entry->source.kernel, entry->source.ticket)) continue;
      Ready found{{entry->tag}, entry->continuation};
      if (!take(*entry, found.record)) continue;
      found.record.source.type = entry->source.type;
      if (found.record.is_last) found.record.source = remove(entry);
      ready = std::move(found);
      return true;
    }
    return false;
  }

  // Whether `poll` would find a result.
  [[nodiscard]] bool has_result() const {
    return std::ranges::any_of(entries_, [](const Entry& entry) {
      const CompletionSource& source = entry.source;
      if (source.kernel) return is_complete(*source.kernel, source.ticket);
      return entry.is_cancelled || source.subscriber->has_message() ||
             runtime_of(*source.subscriber).residency().has_lost_device();
    });
  }

  // Cancels nothing if it throws.
  [[nodiscard]] std::size_t cancel(std::uint64_t tag) {
    std::vector<Entry*> tagged;
    for (Entry& entry : entries_) {
      if (entry.continuation != nullptr || entry.tag != tag) continue;
      if (entry.source.kernel) require_cancellable(*entry.source.kernel, entry.source.ticket);
      tagged.push_back(&entry);
    }
    for (Entry* const entry : tagged) {
      entry->is_cancelled = true;
      if (entry->source.kernel) cancel_call(*entry->source.kernel, entry->source.ticket);
    }
    return tagged.size();
  }

  // Abandons a coroutine's call, if that is still here, and returns it.
  [[nodiscard]] CompletionSource forget(const Continuation& continuation) {
    const auto entry = std::ranges::find(entries_, &continuation, &Entry::continuation);
    if (entry == entries_.end()) return {};
    abandon(entry->source);
    return remove(entry);
  }

 private:
  static void abandon(const CompletionSource& source) {
    if (source.kernel) abandon_call(*source.kernel, source.ticket);
  }

  [[nodiscard]] static bool take(const Entry& entry, CompletionRecord& record) {
    const CompletionSource& source = entry.source;
    if (source.kernel) {
      const auto keep = [&](Slots<const std::byte> slots) { record.value.assign(slots[0]); };
      record.progress = finish_call(*source.kernel, source.ticket, keep, Wait::never());
      record.is_last = !goes_on_after(source.ticket, record.progress.status);
    } else {
      const auto keep = [&](std::span<const std::byte> bytes) { record.value.assign(bytes); };
      record.progress = {entry.is_cancelled ? Status::Cancelled
                                            : receive(source.subscriber.get(), keep, Wait::never())};
      record.is_last = record.progress.status != Status::Ok;
    }
    return record.progress.status != Status::NoReply;
  }

  [[nodiscard]] CompletionSource remove(std::list<Entry>::iterator entry) {
    if (cursor_ == entry) ++cursor_;
    spare_.splice(spare_.begin(), entries_, entry);
    return std::move(entry->source);
  }

  std::list<Entry> entries_;
  std::list<Entry> spare_;
  std::list<Entry>::iterator cursor_ = entries_.end();
};

}  // namespace perch::detail
