// Tells apart the streams that have one handle in turn, and releases the resources of those that are gone.
#include "core/launch/stream_registry.hpp"

#include "core/support/log.hpp"
#include "core/support/no_destructor.hpp"

namespace perch::detail {
namespace {

// Returns whether nothing uses the resources of a destroyed stream any more. It then prints the errors that
// nobody has asked for.
bool has_finished(const std::shared_ptr<StreamResources>& resources) {
  if (resources.use_count() > 1) return false;
  try {
    if (const std::shared_ptr<driver::Event> event = resources->last_use(); event && !driver::done(*event))
      return false;
    resources->check_errors();
  } catch (const Error& error) {
    if (error.code() != Status::DeviceLost) report_line(error.what());
  }
  return true;
}

}  // namespace

StreamRegistry& StreamRegistry::get() { return no_destructor<StreamRegistry>(); }

void StreamRegistry::add_own(const Key& key, const std::shared_ptr<StreamState>& state) {
  {
    const std::scoped_lock lock(mutex_);
    own_[key] = state;
    const auto earlier = borrowed_.find(key);
    if (earlier == borrowed_.end()) return;
    retired_.push_back(std::move(earlier->second.resources));
    borrowed_.erase(earlier);
  }
  release_retired();
}

void StreamRegistry::remove_own(const Key& key) {
  const std::scoped_lock lock(mutex_);
  own_.erase(key);
}

std::shared_ptr<StreamState> StreamRegistry::find_own(const Key& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = own_.find(key);
  return found == own_.end() ? nullptr : found->second.lock();
}

std::shared_ptr<StreamResources> StreamRegistry::identify(const Key& key, std::uint64_t id) {
  std::unique_lock lock(mutex_);
  Borrowed& known = borrowed_[key];
  const bool is_new = known.id.value_or(id) != id;
  std::shared_ptr<StreamResources> resources = is_new ? std::make_shared<StreamResources>() : known.resources;
  known.resources->give_uncertain_slots_to(*resources);
  if (is_new) retired_.push_back(known.resources);
  known = {id, resources};
  lock.unlock();
  if (is_new) release_retired();
  return resources;
}

StreamResources& StreamRegistry::latest(const Key& key) {
  const std::scoped_lock lock(mutex_);
  return *borrowed_[key].resources;
}

void StreamRegistry::release_retired() {
  std::unique_lock lock(mutex_);
  std::vector<std::shared_ptr<StreamResources>> retired = std::exchange(retired_, {});
  lock.unlock();
  std::erase_if(retired, has_finished);
  lock.lock();
  std::ranges::move(retired, std::back_inserter(retired_));
}

}  // namespace perch::detail
