# Also a project of its own, against an installed hvdrun: cmake -S examples -B out -DCMAKE_PREFIX_PATH=PREFIX
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  cmake_minimum_required(VERSION 3.25)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type")
  project(hvd_examples CXX)
  find_package(hvd 0.1 REQUIRED)
  # Only the trainer needs these.
  find_package(cxxopts CONFIG QUIET)
  find_package(Eigen3 CONFIG QUIET)
  find_package(ZLIB QUIET)
else()
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/examples")
endif()

add_executable(hello hello.cpp)
target_link_libraries(hello PRIVATE hvd::hvd)

add_executable(hello_gpu hello_gpu.cpp)
target_link_libraries(hello_gpu PRIVATE hvd::hvd)

if(NOT (cxxopts_FOUND AND Eigen3_FOUND AND ZLIB_FOUND))
  message(NOTICE "Building without the trainer, which needs cxxopts, Eigen and zlib.")
  return()
endif()
add_executable(train
  trainer/dataset.cpp trainer/layers.cpp trainer/main.cpp trainer/model.cpp trainer/options.cpp trainer/slowdowns.cpp
  trainer/training.cpp)
target_link_libraries(train PRIVATE hvd::hvd cxxopts::cxxopts Eigen3::Eigen ZLIB::ZLIB)
