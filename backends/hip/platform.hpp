// What HIP's own API does not say of the card beneath it. amd.cpp and nvidia/platform.cpp each define it.
#pragma once

#include <hip/hip_runtime_api.h>

#include <string_view>

#include "core/driver.hpp"

namespace perch::detail::driver {

// Throws the Error for a result other than hipSuccess.
void check(hipError_t result, std::string_view what);

namespace platform {

[[nodiscard]] std::string_view vendor();
// Fills in the architecture, the clock's rate, the capabilities, `launches_block`, `overstates_occupancy`,
// and the limits on threads in a dimension, shared memory, and resident and cooperative kernels.
void describe(int device, const hipDeviceProp_t& card, Properties& properties);
// The most blocks of this size that a multiprocessor holds whatever their kernel, where HIP may claim more.
[[nodiscard]] unsigned sure_blocks(int device, unsigned block_size);
// Lets a kernel have all the shared memory that a block can.
void allow_all_shared_memory(int device, const void* kernel, std::size_t static_bytes);
// Memory of the current device in which its running kernels see another device's stores.
[[nodiscard]] hipError_t allocate_fine_grained(void*& memory, std::size_t bytes);

}  // namespace platform
}  // namespace perch::detail::driver
