# perch_kernel_sources(<target> <source>...)
#
# Adds sources that define or launch kernels to a target, has the backend's device compiler compile them, and links
# the target to Perch. Call it in the directory that creates the target. It is a macro because a project that has
# Perch in a subdirectory must enable that compiler in its own scope.
macro(perch_kernel_sources target)
  get_target_property(_perch_language perch::perch PERCH_KERNEL_LANGUAGE)
  if(NOT CMAKE_${_perch_language}_COMPILER_LOADED)
    enable_language(${_perch_language})
  endif()
  # The HIP backend's toolchain.cmake does this too, for Perch's own directory, and says why.
  if(_perch_language STREQUAL "HIP" AND NOT CMAKE_HIP_COMPILER_ROCM_ROOT MATCHES "^/(usr/?)?$")
    list(REMOVE_ITEM CMAKE_HIP_IMPLICIT_INCLUDE_DIRECTORIES ${CMAKE_HIP_COMPILER_ROCM_ROOT}/include)
  endif()
  _perch_add_kernel_sources(${target} ${_perch_language} ${ARGN})
endmacro()

function(_perch_add_kernel_sources target language)
  if(NOT ARGN)
    message(FATAL_ERROR "perch_kernel_sources(${target}) names no source")
  endif()
  target_sources(${target} PRIVATE ${ARGN})
  set_source_files_properties(${ARGN} TARGET_DIRECTORY ${target} PROPERTIES LANGUAGE ${language})
  # This sets the property directly, because target_link_libraries would tie the caller to one of its two signatures.
  set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES perch::perch)
  # A kernel is known only to the copy of CUDA's runtime that it was linked with.
  get_target_property(type perch::perch TYPE)
  if(type STREQUAL SHARED_LIBRARY)
    set_property(TARGET ${target} PROPERTY CUDA_RUNTIME_LIBRARY Shared)
  endif()
  if(NOT language STREQUAL "CXX")
    set_property(TARGET ${target} PROPERTY PERCH_HAS_KERNELS ON)
    # The project may find Kokkos after this call.
    cmake_language(DEFER CALL _perch_forward_kokkos_flags)
  endif()
endfunction()

# Kokkos gives its flags, such as its GPU's architecture, only to sources whose language is CXX. This gives them to the
# device compiler too, in each target that has Perch's kernels and links to Kokkos.
function(_perch_forward_kokkos_flags)
  # nvcc cannot take the flags of a Kokkos whose CUDA compiler is clang.
  if(NOT TARGET Kokkos::kokkoscore OR (Kokkos_ENABLE_CUDA AND Kokkos_CXX_COMPILER_ID STREQUAL "Clang"))
    return()
  endif()
  get_target_property(kokkos Kokkos::kokkoscore ALIASED_TARGET)
  if(NOT kokkos)
    set(kokkos Kokkos::kokkoscore)
  endif()
  get_property(is_done TARGET ${kokkos} PROPERTY PERCH_FORWARDS_FLAGS)
  if(is_done)
    return()
  endif()
  set_property(TARGET ${kokkos} PROPERTY PERCH_FORWARDS_FLAGS ON)

  get_target_property(language perch::perch PERCH_KERNEL_LANGUAGE)
  get_property(libraries TARGET ${kokkos} PROPERTY INTERFACE_LINK_LIBRARIES)
  list(FILTER libraries INCLUDE REGEX "^OpenMP::OpenMP_CXX$")
  foreach(source IN LISTS kokkos libraries)
    foreach(property IN ITEMS INTERFACE_COMPILE_OPTIONS INTERFACE_COMPILE_DEFINITIONS)
      get_property(flags TARGET ${source} PROPERTY ${property})
      string(REPLACE "$<COMPILE_LANGUAGE:CXX>" "$<COMPILE_LANGUAGE:${language}>" flags "${flags}")
      set(condition "$<AND:$<COMPILE_LANGUAGE:${language}>,$<BOOL:$<TARGET_PROPERTY:PERCH_HAS_KERNELS>>>")
      set_property(TARGET ${kokkos} APPEND PROPERTY ${property} "$<BUILD_INTERFACE:$<${condition}:${flags}>>")
    endforeach()
  endforeach()
endfunction()
