// Makes the unloading of a module wait for the resident launches that run its code.
#include "backends/kokkos/stream_table.hpp"
#include "core/support/modules.hpp"
#include "core/support/process.hpp"
#include "perch/backend/primitives.hpp"

namespace perch::detail::backend {

ModuleRegistration::~ModuleRegistration() {
  if (is_process_ending()) return;
  const auto is_own = [module = module_path_of(this)](const Entry* resident) {
    return resident != nullptr && module_path_of(resident) == module;
  };
  // A plugin can be destroyed at exit before Perch knows of that, and its handler may never return.
  reference::StreamTable::get().wait_for(is_own, std::chrono::steady_clock::now() + std::chrono::seconds(2));
}

}  // namespace perch::detail::backend
