find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Boost 1.81 CONFIG REQUIRED)
find_package(cxxopts CONFIG REQUIRED)
if(cxxopts_VERSION VERSION_LESS 3.3)
  # Its header relies on an include that GCC's library no longer makes.
  target_compile_options(cxxopts::cxxopts INTERFACE "SHELL:-include cstdint")
endif()
# Without a version: Eigen 5 refuses a request for 3.4.
find_package(Eigen3 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(yaml-cpp CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
if(NOT TARGET yaml-cpp::yaml-cpp)
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()
find_package(libssh 0.10 CONFIG REQUIRED)

# The plug-ins take only the headers of these two; see common/mpi_libraries.hpp.
pkg_check_modules(PMIX REQUIRED IMPORTED_TARGET pmix>=4.2)
pkg_check_modules(OPEN_MPI REQUIRED ompi-c>=3)

# Only headers and nvcc: the libraries are loaded at run time.
set(HVD_HAS_NCCL OFF)
if(HVD_WITH_NCCL)
  find_package(CUDAToolkit 12 QUIET)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} PATHS ENV NCCL_HOME PATH_SUFFIXES include)
  if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE AND NCCL_INCLUDE_DIR)
    set(HVD_HAS_NCCL ON)
    add_library(hvd_gpu_headers INTERFACE)
    target_include_directories(hvd_gpu_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS} "${NCCL_INCLUDE_DIR}")
  elseif(HVD_WITH_NCCL STREQUAL "REQUIRED")
    message(FATAL_ERROR "The GPU backend needs the CUDA toolkit (12 or newer) and nccl.h. To do without it, pass "
                        "-DHVD_WITH_NCCL=OFF.")
  else()
    message(NOTICE "Building without GPU support, which needs the CUDA toolkit (12 or newer) and nccl.h.")
  endif()
endif()
