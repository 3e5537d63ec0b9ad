# Checks which GPUs toolchain.cmake compiles for. It runs as a script.
cmake_minimum_required(VERSION 3.25)

# A script cannot call these two.
macro(enable_language)
endmacro()
macro(find_package)
endmacro()
set(CMAKE_CUDA_ARCHITECTURES 89)
include(${CMAKE_CURRENT_LIST_DIR}/../toolchain.cmake)
if(NOT CMAKE_CUDA_ARCHITECTURES STREQUAL 89)
  message(SEND_ERROR "the user's choice became ${CMAKE_CUDA_ARCHITECTURES}")
endif()

function(expect expected present)
  _perch_default_cuda_architectures(architectures "${present}" "sm_61\nsm_75\nsm_86\nsm_90\nsm_120\n")
  if(NOT architectures STREQUAL expected)
    message(SEND_ERROR "the GPUs '${present}' gave '${architectures}', and not '${expected}'")
  endif()
endfunction()

set(all 75-real 80-real 90 100-real 120-real)
expect("90" "9.0\n9.0\n")
expect("86;120" "8.6\n6.1\n12.0\n")
expect("${all}" "")
expect("${all}" "6.1\n")
expect("${all}" "No devices were found\n")
# This GPU is newer than the compiler.
expect("${all}" "9.0\n13.0\n")
