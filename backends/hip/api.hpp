// Tells backends/common/ how to call the HIP runtime. PERCH_GPU gives a name that CUDA and HIP spell alike
// but for the prefix, and `Api` holds what differs.
#pragma once

#include <hip/hip_runtime_api.h>
#include <hip/hip_version.h>

#include <array>

#define PERCH_GPU(name) hip##name

namespace perch::detail::driver {

struct Api {
  using Result = hipError_t;
  using CurrentDevice = int;

  static constexpr auto out_of_memory = hipErrorOutOfMemory;

  // These errors kill the context. To AMD's runtime, a destroyed context means only an invalid handle.
  static constexpr std::array fatal_errors{
#ifndef __HIP_PLATFORM_AMD__
      hipErrorContextIsDestroyed,
#endif
      hipErrorAssert,
      hipErrorECCNotCorrectable,
      hipErrorIllegalAddress,
      hipErrorLaunchFailure,
      hipErrorLaunchTimeOut,
      hipErrorUnknown};
  // These errors mean that the program has no code for this GPU.
  static constexpr std::array missing_code_errors{hipErrorNoBinaryForGpu, hipErrorInvalidDeviceFunction,
                                                  hipErrorInvalidImage, hipErrorInvalidKernelFile};
  static constexpr auto missing_code_advice = "; add this GPU to the build's architectures";

  // Before version 7, AMD's runtime keeps the result of the last call, whatever that was.
#if defined(__HIP_PLATFORM_AMD__) && HIP_VERSION_MAJOR < 7
  static constexpr bool success_resets_last_error = true;
#else
  static constexpr bool success_resets_last_error = false;
#endif

  static constexpr bool overlaps_launches = false;

  static constexpr auto free_host = hipHostFree;

#ifdef __HIP_PLATFORM_AMD__
  // These replace the calls of `CallsOf` in backends/common/gpu_driver.cpp, and amd.cpp defines them.
  struct Calls {
    static constexpr unsigned untimed_event_flags = hipEventDefault;  // `query_event` needs timing.
    static Result query_event(hipEvent_t event);
    static Result synchronize_event(hipEvent_t event);
  };
#endif
};

}  // namespace perch::detail::driver
