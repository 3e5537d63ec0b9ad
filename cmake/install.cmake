# Installs Perch as a relocatable package, and lets CPack make an archive of it.
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/perch)

# install_library(<target> <name>) exports the target as perch::<name>, in a targets file of its own.
function(install_library target name)
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} INSTALL_RPATH $ORIGIN VERSION ${PROJECT_VERSION}
                        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  install(TARGETS ${target} EXPORT ${name}-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT ${name}-targets NAMESPACE perch:: DESTINATION ${package_dir})
endfunction()

set_property(TARGET perch PROPERTY EXPORT_PROPERTIES PERCH_KERNEL_LANGUAGE)
install_library(perch perch)
if(TARGET perch-mpi)
  install_library(perch-mpi mpi)
endif()
if(TARGET perch-chrome-trace)
  install_library(perch-chrome-trace chrome_trace)
endif()

# An application of the hip-nvidia backend needs only the CUDA backend's headers and toolchain.
string(REPLACE hip-nvidia cuda kernel_backend ${PERCH_BACKEND})
install(DIRECTORY include/ backends/${kernel_backend}/include/ TYPE INCLUDE)
configure_file(cmake/perch-config.cmake.in perch-config.cmake @ONLY)
write_basic_package_version_file(perch-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/perch-config.cmake ${PROJECT_BINARY_DIR}/perch-config-version.cmake
              backends/${kernel_backend}/toolchain.cmake cmake/kernel_sources.cmake DESTINATION ${package_dir})
install(FILES LICENSE TYPE DOC)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME perch-${PROJECT_VERSION}-${PERCH_BACKEND})
  include(CPack)
endif()
