// Makes the unloading of a module wait for the resident launches that run its code.
#include <dlfcn.h>

#include "backends/kokkos/stream_table.hpp"
#include "core/support/process.hpp"
#include "perch/backend/primitives.hpp"

namespace perch::detail::backend {
namespace {

const void* module_base_of(const void* address) {
  Dl_info module{};
  return dladdr(address, &module) != 0 ? module.dli_fbase : nullptr;
}

}  // namespace

ModuleRegistration::~ModuleRegistration() {
  // The module then stays mapped, and a kernel that was abandoned may never end.
  if (is_process_ending()) return;
  reference::StreamTable::get().wait_for([module = module_base_of(this)](const Entry* resident) {
    return resident != nullptr && module_base_of(resident) == module;
  });
}

}  // namespace perch::detail::backend
