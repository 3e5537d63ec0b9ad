// Declares the native stream handle and the vendor's 16-bit floats, without including a vendor's header.
#pragma once

#include <type_traits>

struct CUstream_st;
struct __half;
struct __half2;
struct __nv_bfloat16;
struct __nv_bfloat162;

// Whether a null handle means the per-thread default stream in the file that is being compiled.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define PERCH_DETAIL_NULL_STREAM_IS_PER_THREAD 1
#else
#define PERCH_DETAIL_NULL_STREAM_IS_PER_THREAD 0
#endif

namespace perch {

/// The vendor's handle of a stream: `cudaStream_t` on the CUDA backend, and `hipStream_t` on HIP.
using NativeStream = CUstream_st*;

namespace detail::backend {

using NativeHalf = __half;
using NativeBFloat16 = __nv_bfloat16;

// These have a copy constructor that only copies.
template <class T>
inline constexpr bool is_native_pair = std::is_same_v<T, __half2> || std::is_same_v<T, __nv_bfloat162>;

}  // namespace detail::backend
}  // namespace perch
