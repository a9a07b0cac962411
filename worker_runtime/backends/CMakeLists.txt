hvd_component(hvd_backend SOURCES backend.cpp interruption.cpp owning_process.cpp
  PUBLIC hvd_common hvd_kernels Threads::Threads)
hvd_component(hvd_backend_factory SOURCES factory.cpp gloo/gloo_backend.cpp gloo/interruptible_device.cpp
  PUBLIC hvd_backend PRIVATE hvd_gloo ${CMAKE_DL_LIBS})
hvd_component(hvd_backend_shared_memory SOURCES shared_memory/barrier.cpp shared_memory/segment.cpp shared_memory/shared_memory_stage.cpp
  PUBLIC hvd_backend)

add_library(hvd_mpi MODULE mpi/direct_exchange.cpp mpi/mpi_backend.cpp mpi/mpi_library.cpp mpi/ring_allreduce.cpp)
target_link_libraries(hvd_mpi PRIVATE hvd_backend ${CMAKE_DL_LIBS})
target_include_directories(hvd_mpi SYSTEM PRIVATE ${OPEN_MPI_INCLUDE_DIRS})
target_compile_definitions(hvd_mpi PRIVATE OMPI_SKIP_MPICXX)
target_link_options(hvd_mpi PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections)
set_target_properties(hvd_mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/hvd" INSTALL_RPATH "")
install(TARGETS hvd_mpi DESTINATION "${CMAKE_INSTALL_LIBDIR}/hvd")

if(HVD_HAS_NCCL)
  # Machine code for each generation of GPU, and PTX for all others and for older drivers. Only device code is compiled,
  # so the host's compiler does not matter.
  set(image "${CMAKE_CURRENT_BINARY_DIR}/transfer_kernel")
  set(compile "${CUDAToolkit_NVCC_EXECUTABLE}" -std=c++20 --expt-relaxed-constexpr --allow-unsupported-compiler
      -Wno-deprecated-gpu-targets -I "${PROJECT_SOURCE_DIR}" -I "${PROJECT_SOURCE_DIR}/worker_runtime/include"
      "${CMAKE_CURRENT_SOURCE_DIR}/nccl/transfer_kernel.cu")
  add_custom_command(OUTPUT "${image}.fatbin" "${image}.ptx" DEPFILE "${image}.d" VERBATIM
    DEPENDS nccl/transfer_kernel.cu nccl/LowerPtxVersion.cmake
    COMMAND ${compile} --fatbin -arch=all-major --threads 0 -MD -MF "${image}.d" -o "${image}.fatbin"
    COMMAND ${compile} --ptx -arch=compute_75 -o "${image}.ptx"
    COMMAND "${CMAKE_COMMAND}" "-DFILE=${image}.ptx" -P "${CMAKE_CURRENT_SOURCE_DIR}/nccl/LowerPtxVersion.cmake"
    # This fails if the code uses anything that the lowered version or target lacks.
    COMMAND "${CUDAToolkit_BIN_DIR}/ptxas" -arch=sm_75 -O0 -o /dev/null "${image}.ptx")
  hvd_component(hvd_backend_nccl
    SOURCES nccl/cuda_gpu.cpp nccl/libraries.cpp nccl/nccl_communicator.cpp nccl/staging_pool.cpp
    PUBLIC hvd_backend PRIVATE hvd_gpu_headers ${CMAKE_DL_LIBS})
  target_compile_definitions(hvd_backend_nccl PRIVATE HVD_KERNEL_IMAGE="${image}")
  set_source_files_properties(nccl/cuda_gpu.cpp PROPERTIES OBJECT_DEPENDS "${image}.fatbin;${image}.ptx")
else()
  hvd_component(hvd_backend_nccl SOURCES nccl/not_built.cpp PUBLIC hvd_backend)
endif()
