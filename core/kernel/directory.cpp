// Keeps the directory of kernels, and implements Device::kernels.
#include "core/kernel/directory.hpp"

#include "core/support/no_destructor.hpp"

namespace perch {
namespace {

struct Directory {
  std::mutex mutex;
  std::vector<std::weak_ptr<detail::KernelInstance>> kernels;

  [[nodiscard]] std::vector<std::weak_ptr<detail::KernelInstance>> all() {
    const std::scoped_lock lock(mutex);
    return kernels;
  }
};

}  // namespace

void detail::add_to_directory(const std::shared_ptr<KernelInstance>& kernel) {
  auto& directory = no_destructor<Directory>();
  const std::scoped_lock lock(directory.mutex);
  std::erase_if(directory.kernels, [](const auto& each) { return each.expired(); });
  directory.kernels.push_back(kernel);
}

std::vector<std::shared_ptr<detail::KernelInstance>> detail::kernels_of(const Runtime& runtime) {
  std::vector<std::shared_ptr<KernelInstance>> kernels;
  for (const auto& each : no_destructor<Directory>().all()) {
    if (std::shared_ptr<KernelInstance> kernel = each.lock(); kernel && &kernel->runtime() == &runtime)
      kernels.push_back(std::move(kernel));
  }
  return kernels;
}

std::vector<KernelInfo> Device::kernels() const {
  std::vector<KernelInfo> listed;
  for (const auto& kernel : detail::kernels_of(runtime())) {
    if (const KernelState state = kernel->state(); state != KernelState::Terminated)
      listed.push_back({kernel->name(), state, kernel->options(), detail::metrics_of(*kernel)});
  }
  return listed;
}

}  // namespace perch
