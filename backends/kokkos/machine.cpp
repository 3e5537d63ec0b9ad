// Defines the two profiles, reads the settings from the environment, and implements the machine's choice of
// queues and its faults.
#include "backends/kokkos/machine.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <limits>
#include <utility>

#include "core/support/error.hpp"
#include "core/support/no_destructor.hpp"
#include "perch/backend/primitives.hpp"

#ifdef __SANITIZE_THREAD__
#define PERCH_TSAN
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define PERCH_TSAN
#endif
#endif

namespace perch::detail::reference {
namespace {

constexpr std::array profiles{Profile{.name = "nvidia",
                                      .warp_size = 32,
                                      .independent_lanes = true,
                                      .hardware_queues = 0,
                                      .max_resident_kernels = 16,
                                      .shared_bytes = 227 * std::size_t{1024},
                                      .max_threads_per_dim = std::numeric_limits<std::uint64_t>::max(),
                                      .max_cluster_size = 16,
                                      .has_cooperative_queue = false,
                                      .events_outlive_streams = true,
                                      .refuses_launches_in_callbacks = true,
                                      .has_async_copy = true},
                              Profile{.name = "amd",
                                      .warp_size = 64,
                                      .independent_lanes = false,
                                      .hardware_queues = 4,
                                      .max_resident_kernels = 4,
                                      .shared_bytes = 64 * std::size_t{1024},
                                      .max_threads_per_dim = std::numeric_limits<std::uint32_t>::max(),
                                      .max_cluster_size = 1,
                                      .has_cooperative_queue = true,
                                      .events_outlive_streams = false,
                                      .refuses_launches_in_callbacks = false,
                                      .has_async_copy = false}};

std::string_view setting(const char* name) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value == nullptr ? "" : value;
}

const Profile& chosen_profile() {
  const std::string_view name = setting("PERCH_PROFILE");
  const auto* const found =
      name.empty() ? profiles.begin() : std::ranges::find(profiles, name, &Profile::name);
  if (found == profiles.end())
    raise(Status::InvalidArgument, "PERCH_PROFILE is '", name, "', but must be 'nvidia' or 'amd'");
  return *found;
}

std::optional<std::uint64_t> chosen_seed() {
  const std::string_view text = setting("PERCH_SEED");
  if (text.empty()) return std::nullopt;
  std::uint64_t seed = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), seed);
  if (error != std::errc() || end != text.end())
    raise(Status::InvalidArgument, "PERCH_SEED is '", text, "', but must be a whole number below 2^64");
  return seed;
}

bool wants_ordering_checked() {
  const std::string_view text = setting("PERCH_CHECK_ORDERING");
  if (text.empty() || text == "0") return false;
  if (text != "1") raise(Status::InvalidArgument, "PERCH_CHECK_ORDERING is '", text, "', but must be 0 or 1");
#ifndef PERCH_TSAN
  raise(Status::Unsupported,
        "PERCH_CHECK_ORDERING is set, but Perch was built without ThreadSanitizer; build it "
        "and your program with -fsanitize=thread, as the kokkos-tsan preset does");
#endif
  return true;
}

}  // namespace

Machine& Machine::get() { return no_destructor<Machine>(); }

Machine::Machine()
    : profile(chosen_profile()),
      seed(chosen_seed()),
      queues_(std::size_t{profile.hardware_queues} * (lowest_priority - highest_priority + 1)) {
  backend::checks_ordering = wants_ordering_checked();
}

HardwareQueue* Machine::assign_queue(int priority) {
  const unsigned each = profile.hardware_queues;
  if (each == 0) return nullptr;
  return &queues_.at(static_cast<unsigned>(priority - highest_priority) * each + streams_++ % each);
}

void Machine::fault(std::string cause) {
  std::call_once(faulted_, [&] {
    cause_ = std::move(cause);
    lost_.store(true, std::memory_order::release);
  });
}

void Machine::check() const {
  if (is_lost()) raise(Status::DeviceLost, cause_, "; the device is lost to this process");
}

}  // namespace perch::detail::reference
