// Remembers the message-driven kernels of the process, so that a device can list its own. It owns none.
#pragma once

#include "core/kernel/instance.hpp"

namespace perch::detail {

void add_to_directory(const std::shared_ptr<KernelInstance>& kernel);
// Returns the kernels of a device that have not been destroyed, oldest first.
[[nodiscard]] std::vector<std::shared_ptr<KernelInstance>> kernels_of(const Runtime& runtime);

}  // namespace perch::detail
