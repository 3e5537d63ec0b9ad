// The vendor's own handles, named without the vendor's headers.
#pragma once

struct CUstream_st;

namespace perch {

/// The vendor's handle of a stream: `cudaStream_t` on the CUDA backend, and `hipStream_t` on HIP.
using NativeStream = CUstream_st*;

}  // namespace perch
