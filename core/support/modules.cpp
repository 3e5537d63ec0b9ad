// Looks addresses up in the dynamic linker's list of modules.
#include "core/support/modules.hpp"

#include <dlfcn.h>
#include <link.h>

#include <span>

#include "core/support/error.hpp"

namespace perch::detail {

// Unlike dladdr, this does not wait for another thread's dlopen.
std::string module_path_of(const void* address) {
  struct Search {
    std::uintptr_t address = 0;
    const char* path = "";
  } search{reinterpret_cast<std::uintptr_t>(address)};
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t /*size*/, void* data) {
        auto& [wanted, path] = *static_cast<Search*>(data);
        for (const auto& segment : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
          if (segment.p_type != PT_LOAD || wanted - info->dlpi_addr - segment.p_vaddr >= segment.p_memsz)
            continue;
          path = info->dlpi_name;
          return 1;
        }
        return 0;
      },
      &search);
  return search.path;
}

std::string module_of(const void* address) {
  const std::string path = module_path_of(address);
  return path.empty() ? "the program" : concat("'", path, "'");
}

const void* this_copy() {
  static constinit char marker = 0;
  return &marker;
}

void keep_this_copy_loaded() {
  if (const std::string path = module_path_of(this_copy()); !path.empty())
    dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

}  // namespace perch::detail
