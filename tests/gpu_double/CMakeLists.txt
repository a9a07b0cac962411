# Stand-ins for libcuda.so.1 and libnccl.so.2, which a test selects with LD_LIBRARY_PATH. Never installed.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test-programs/gpu-double")
set(CMAKE_CXX_VISIBILITY_PRESET default)

add_library(cuda_double SHARED cuda.cpp device.cpp)
target_include_directories(cuda_double PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(cuda_double PUBLIC hvd_gpu_headers hvd_api Threads::Threads)
set_target_properties(cuda_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

add_library(nccl_double SHARED mesh.cpp nccl.cpp nccl_calls.cpp nccl_network.cpp)
target_link_libraries(nccl_double PRIVATE cuda_double hvd_common)
set_target_properties(nccl_double PROPERTIES OUTPUT_NAME nccl SOVERSION 2)
