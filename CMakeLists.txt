cmake_minimum_required(VERSION 3.25)
project(hvdrun VERSION 0.1.0 DESCRIPTION "A multi-host job launcher and worker runtime" LANGUAGES C CXX)

option(HVD_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(HVD_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(HVD_WITH_NCCL "Build the GPU backend, if the CUDA toolkit and nccl.h are found" ON)
option(HVD_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

include(GNUInstallDirs)
include(cmake/BuildSettings.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(common)
add_subdirectory(worker_runtime)
add_subdirectory(launcher)
if(HVD_BUILD_EXAMPLES OR HVD_BUILD_TESTS)
  add_subdirectory(examples)
endif()
if(HVD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/Install.cmake)
