// Finds which module, meaning the program or one of its shared libraries, holds Perch or a kernel.
#pragma once

#include <string>

namespace perch::detail {

// Returns the path of the module that has this address, which is empty for the program.
[[nodiscard]] std::string module_path_of(const void* address);
// Returns the name of that module, as errors show it.
[[nodiscard]] std::string module_of(const void* address);
// Returns an address in the module that has this copy of Perch. A static Perch may be in several modules.
[[nodiscard]] const void* this_copy();
// Keeps that module loaded for good, because Perch's threads run its code. The caller must hold no lock that
// a static initialiser could want, because this takes the dynamic linker's.
void keep_this_copy_loaded();

}  // namespace perch::detail
