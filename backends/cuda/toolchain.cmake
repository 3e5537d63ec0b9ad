# Enables CUDA. Unless CMAKE_CUDA_ARCHITECTURES is set, it builds for the GPUs of this machine, or if there is none, for
# every family from Turing to Blackwell.

# `present` is nvidia-smi's list of compute capabilities, and `supported` is nvcc's list of targets.
function(_perch_default_cuda_architectures result present supported)
  # Code for one GPU also runs on the later ones of its major version. Any other GPU compiles the PTX of 9.0.
  set(${result} 75-real 80-real 90 100-real 120-real PARENT_SCOPE)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" gpus "${present}")
  string(REPLACE . "" gpus "${gpus}")
  list(REMOVE_DUPLICATES gpus)
  list(FILTER gpus EXCLUDE REGEX "^([1-6].|7[0-4])$")
  string(REGEX MATCHALL "[0-9]+" supported "${supported}")
  foreach(gpu IN LISTS gpus)
    if(NOT gpu IN_LIST supported)
      return()
    endif()
  endforeach()
  if(gpus)
    set(${result} ${gpus} PARENT_SCOPE)
  endif()
endfunction()

if(DEFINED CMAKE_CUDA_ARCHITECTURES OR DEFINED ENV{CUDAARCHS})
  enable_language(CUDA)
else()
  enable_language(CUDA)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader OUTPUT_VARIABLE _perch_present ERROR_QUIET)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE _perch_supported ERROR_QUIET)
  _perch_default_cuda_architectures(_perch_architectures "${_perch_present}" "${_perch_supported}")
  set(CMAKE_CUDA_ARCHITECTURES "${_perch_architectures}" CACHE STRING "The GPUs to compile for" FORCE)
endif()
find_package(CUDAToolkit 12.8 REQUIRED)
