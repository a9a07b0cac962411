# Where Debian has several MPIs installed, plain `mpicc` may be another one than Open MPI.
find_program(MPI_C_COMPILER NAMES mpicc.openmpi mpicc)
find_package(MPI REQUIRED COMPONENTS C)

if(HVD_HAS_NCCL)
  add_subdirectory(gpu_double)
endif()
add_subdirectory(fuzz)
add_subdirectory(nvml_double)
add_subdirectory(programs)
add_subdirectory(unit)

# Debian's pytest belongs to Debian's Python, which need not be the first on the PATH.
find_program(HVD_TEST_PYTHON python3 HINTS /usr/bin REQUIRED)
file(GLOB integration_tests CONFIGURE_DEPENDS integration/test_*.py)
if(NOT HVD_HAS_NCCL)
  list(FILTER integration_tests EXCLUDE REGEX "test_nccl.py$")
endif()
# scripts/test-wheel runs this one.
list(FILTER integration_tests EXCLUDE REGEX "test_wheel.py$")
if(NOT HVD_PEERS)
  list(FILTER integration_tests EXCLUDE REGEX "test_peers.py$")
endif()
foreach(script IN LISTS integration_tests)
  cmake_path(GET script STEM name)
  string(REPLACE "test_" "integration." name ${name})
  add_test(NAME ${name} COMMAND ${HVD_TEST_PYTHON} -m pytest ${script} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  set_tests_properties(${name} PROPERTIES LABELS integration TIMEOUT 900
    ENVIRONMENT "HVD_BUILD_DIR=${PROJECT_BINARY_DIR};HVD_PEERS=${HVD_PEERS};PYTHONDONTWRITEBYTECODE=1")
endforeach()
if(HVD_HAS_NCCL)
  set_property(TEST integration.nccl APPEND PROPERTY LABELS nccl)
  set_property(TEST integration.nccl APPEND PROPERTY ENVIRONMENT "HVD_CUDA_STUB=${CUDAToolkit_LIBRARY_DIR}/stubs/libcuda.so")
endif()
