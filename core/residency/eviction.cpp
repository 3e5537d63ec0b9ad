// Ranks the kernels that are not busy by how soon they are likely to be needed, and keeps those that fit.
#include "core/residency/eviction.hpp"

#include <algorithm>
#include <utility>

namespace perch::detail {
namespace {

using namespace std::chrono_literals;

// A kernel that is still resident this long after it was asked to leave is in a long handler, so a waiting
// kernel no longer counts on its space.
constexpr auto slow_exit = 1ms;

bool is_waiting(const KernelSnapshot& kernel) {
  return kernel.is_wanted && !kernel.is_resident && kernel.has_work;
}

bool is_evictable(const KernelSnapshot& kernel) {
  return kernel.is_wanted && kernel.is_resident && !kernel.is_leaving &&
         (!kernel.has_work || kernel.is_stalled);
}

// An event-driven kernel is launched only for a message, and a first launch takes every kernel off the
// device.
bool is_prefetchable(const KernelSnapshot& kernel) {
  return kernel.is_wanted && !kernel.is_resident && !kernel.has_work && !kernel.traits.is_event_driven &&
         kernel.has_run && kernel.state == KernelState::Active;
}

// Whether a waiting kernel cannot get this kernel's space soon.
bool holds_its_space(const KernelSnapshot& kernel, const Snapshot& snapshot) {
  if (!kernel.is_resident || is_evictable(kernel)) return false;
  return !kernel.is_leaving ||
         snapshot.now - kernel.asked_at.value_or(snapshot.now) > slow_exit + snapshot.launch_jitter;
}

// Returns for each kernel how many hops it is behind a waiting kernel, or zero if it is behind none. A chain
// ends where its routes branch or join, because a message may go any way from there.
std::vector<std::int64_t> hops_downstream(const std::vector<KernelSnapshot>& kernels) {
  using Route = std::pair<const Resident*, std::size_t>;
  std::vector<Route> routes;
  routes.reserve(kernels.size());
  for (std::size_t index = 0; index < kernels.size(); ++index) {
    const KernelSnapshot& kernel = kernels[index];
    if (kernel.is_wanted && kernel.senders.only != nullptr) routes.emplace_back(kernel.senders.only, index);
  }
  std::ranges::sort(routes, {}, &Route::first);

  std::vector<std::int64_t> hops(kernels.size());
  for (std::size_t start = 0; start < kernels.size(); ++start) {
    if (!is_waiting(kernels[start])) continue;
    // Each kernel has one sender, so a ring leads back to the start, which is waiting.
    for (std::size_t at = start;;) {
      const auto next = std::ranges::equal_range(routes, kernels[at].traits.identity, {}, &Route::first);
      if (next.size() != 1) break;
      const std::size_t to = next.front().second;
      if (is_waiting(kernels[to])) break;
      hops[to] = hops[at] + 1;
      at = to;
    }
  }
  return hops;
}

// A kernel's claim to the space that is left. The lowest is the strongest.
struct Claim {
  enum class Reason : std::uint8_t {
    Stalled,     // It has work, and waits for its peers.
    Downstream,  // The nearest is needed first.
    // It has been used since the waiting kernels last were, so all of them seem to be used in a cycle. There
    // the one that was used last is needed last, and evicting the least recently used would miss every time.
    InCycle,
    Cold,  // The least recently used is needed last.
  };

  Reason reason;
  std::int64_t order;
  std::size_t index;

  auto operator<=>(const Claim&) const = default;
};

Claim claim_of_resident(const Snapshot& snapshot, std::size_t index, Clock::time_point waiting_used_at) {
  const KernelSnapshot& kernel = snapshot.kernels[index];
  // The least recently launched makes way first, so stalled kernels take turns.
  if (kernel.has_work) return {Claim::Reason::Stalled, -static_cast<std::int64_t>(index), index};
  const Clock::time_point used_at =
      kernel.traffic != kernel.history.traffic ? snapshot.now : kernel.history.busy_at;
  const std::int64_t idle_for = (snapshot.now - used_at).count();
  if (used_at > waiting_used_at) return {Claim::Reason::InCycle, -idle_for, index};
  return {Claim::Reason::Cold, idle_for, index};
}

}  // namespace

std::optional<std::vector<SpaceChange>> make_room(const Snapshot& snapshot) {
  const std::vector<KernelSnapshot>& kernels = snapshot.kernels;
  OccupancyBudget budget(snapshot.limits);
  Clock::time_point waiting_used_at = snapshot.now;
  for (const KernelSnapshot& kernel : kernels) {
    if (is_waiting(kernel) || holds_its_space(kernel, snapshot)) budget.add(kernel.traits.share);
    if (is_waiting(kernel)) waiting_used_at = std::min(waiting_used_at, kernel.history.busy_at);
  }
  if (budget.is_overfull()) return std::nullopt;

  const std::vector<std::int64_t> hops = hops_downstream(kernels);
  std::vector<Claim> claims;
  claims.reserve(kernels.size());
  for (std::size_t index = 0; index < kernels.size(); ++index) {
    const KernelSnapshot& kernel = kernels[index];
    if (hops[index] > 0 && (is_prefetchable(kernel) || (is_evictable(kernel) && !kernel.has_work)))
      claims.push_back({Claim::Reason::Downstream, hops[index], index});
    else if (is_evictable(kernel))
      claims.push_back(claim_of_resident(snapshot, index, waiting_used_at));
  }
  std::ranges::sort(claims);

  std::vector<SpaceChange> changes(kernels.size(), SpaceChange::None);
  for (const Claim& claim : claims) {
    const KernelSnapshot& kernel = kernels[claim.index];
    const bool fits = budget.fits(kernel.traits.share);
    if (fits) budget.add(kernel.traits.share);
    if (fits != kernel.is_resident) changes[claim.index] = fits ? SpaceChange::Prefetch : SpaceChange::Evict;
  }
  return changes;
}

}  // namespace perch::detail
