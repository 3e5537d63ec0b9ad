// Ranges for NVIDIA's profilers. NVTX is all in its header, and does nothing unless a tool has asked for it.
#include "core/driver.hpp"

// It is a package of its own, which a toolkit may lack.
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>

void perch::detail::driver::begin_range(const char* name) noexcept { nvtxRangePushA(name); }
void perch::detail::driver::end_range() noexcept { nvtxRangePop(); }
#else
void perch::detail::driver::begin_range(const char* /*name*/) noexcept {}
void perch::detail::driver::end_range() noexcept {}
#endif
