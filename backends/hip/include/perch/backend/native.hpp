// The vendor's own handles, named without the vendor's headers.
#pragma once

struct ihipStream_t;

namespace perch {

/// The vendor's handle of a stream: `cudaStream_t` on the CUDA backend, and `hipStream_t` on HIP.
using NativeStream = ihipStream_t*;

}  // namespace perch
