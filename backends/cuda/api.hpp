// Tells backends/common/ how to call the CUDA runtime. PERCH_GPU gives a name that CUDA and HIP spell alike
// but for the prefix, and `Api` holds what differs.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <array>

#define PERCH_GPU(name) cuda##name

namespace perch::detail::driver {

struct Api {
  using Result = cudaError_t;
  using CurrentDevice = CUcontext;

  static constexpr auto out_of_memory = cudaErrorMemoryAllocation;

  // These errors kill the context.
  static constexpr std::array fatal_errors{cudaErrorAssert,
                                           cudaErrorContained,
                                           cudaErrorContextIsDestroyed,
                                           cudaErrorECCUncorrectable,
                                           cudaErrorExternalDevice,
                                           cudaErrorHardwareStackError,
                                           cudaErrorIllegalAddress,
                                           cudaErrorIllegalInstruction,
                                           cudaErrorInvalidAddressSpace,
                                           cudaErrorInvalidPc,
                                           cudaErrorLaunchFailure,
                                           cudaErrorLaunchTimeout,
                                           cudaErrorMisalignedAddress,
                                           cudaErrorMpsClientTerminated,
                                           cudaErrorNvlinkUncorrectable,
                                           cudaErrorUnknown};
  // These errors mean that the program has no code for this GPU, or only PTX that this driver cannot compile.
  static constexpr std::array missing_code_errors{
      cudaErrorNoKernelImageForDevice, cudaErrorUnsupportedPtxVersion, cudaErrorJitCompilerNotFound,
      cudaErrorJitCompilationDisabled};
  static constexpr auto missing_code_advice = "; add this GPU to CMAKE_CUDA_ARCHITECTURES";

  static constexpr bool success_resets_last_error = false;
  static constexpr bool overlaps_launches = true;

  static constexpr auto free_host = cudaFreeHost;
};

}  // namespace perch::detail::driver
