set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test-programs")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
add_compile_definitions(OMPI_SKIP_MPICXX)
add_compile_options(-O1)

add_executable(plain_mpi plain_mpi.cpp)
target_link_libraries(plain_mpi PRIVATE MPI::MPI_C)

foreach(client pmix_fence pmix_group pmix_outsider)
  add_executable(${client} ${client}.cpp)
  target_link_libraries(${client} PRIVATE PkgConfig::PMIX)
endforeach()

add_library(faulty_mpi MODULE faulty_mpi.cpp)
target_link_libraries(faulty_mpi PRIVATE MPI::MPI_C)

add_library(leaping_clock MODULE leaping_clock.cpp)
add_library(many_cores MODULE many_cores.cpp)

add_executable(collective_suite average_suite.cpp call_suite.cpp collective_suite.cpp sanitizer_settings.cpp)
target_link_libraries(collective_suite PRIVATE hvd::hvd)

add_executable(scenarios
  dropped_scenarios.cpp fork_scenarios.cpp handle_scenarios.cpp lifetime_scenarios.cpp message_scenarios.cpp
  recorded_scenarios.cpp sanitizer_settings.cpp scenarios.cpp semantic_scenarios.cpp tuning_scenarios.cpp)
target_link_libraries(scenarios PRIVATE hvd::hvd MPI::MPI_C)

add_executable(session_scenarios session_scenarios.cpp sanitizer_settings.cpp)
target_link_libraries(session_scenarios PRIVATE hvd::hvd)

add_executable(troubled_training troubled_training.cpp)
target_link_libraries(troubled_training PRIVATE hvd::hvd)

add_executable(stepper stepper.cpp)
target_link_libraries(stepper PRIVATE hvd::hvd)

add_executable(elastic_counter elastic_counter.cpp sanitizer_settings.cpp)
target_link_libraries(elastic_counter PRIVATE hvd::hvd)

add_executable(parted_counter parted_counter.cpp sanitizer_settings.cpp)
target_link_libraries(parted_counter PRIVATE hvd::hvd)

add_executable(elastic_scenarios elastic_scenarios.cpp)
target_link_libraries(elastic_scenarios PRIVATE hvd::hvd)

add_executable(allreduce_speed ../benchmarks/allreduce_speed.cpp)
target_link_libraries(allreduce_speed PRIVATE hvd::hvd MPI::MPI_C)
# So that its own loop is vectorised.
target_compile_options(allreduce_speed PRIVATE -O3)

add_executable(collective_speed ../benchmarks/collective_speed.cpp)
target_link_libraries(collective_speed PRIVATE hvd::hvd MPI::MPI_C)

add_executable(delay_line delay_line.cpp)
target_link_libraries(delay_line PRIVATE hvd_common)

add_executable(simulated_agent ../benchmarks/simulated_agent.cpp)
target_link_libraries(simulated_agent PRIVATE hvdrun_wire)

add_executable(step_speed ../benchmarks/step_speed.cpp)
target_link_libraries(step_speed PRIVATE hvd::hvd)

add_executable(commit_speed ../benchmarks/commit_speed.cpp)
target_link_libraries(commit_speed PRIVATE hvd::hvd)

if(HVD_HAS_NCCL)
  add_executable(gpu_suite average_suite.cpp call_suite.cpp collective_suite.cpp sanitizer_settings.cpp)
  target_compile_definitions(gpu_suite PRIVATE SUITE_ON_GPU)
  target_link_libraries(gpu_suite PRIVATE hvd::hvd)

  add_executable(gpu_scenarios gpu_scenarios.cpp sanitizer_settings.cpp)
  target_link_libraries(gpu_scenarios PRIVATE hvd::hvd hvd_gpu_headers cuda_double)
  # No search path leads to the double: LD_LIBRARY_PATH alone chooses it.
  set_target_properties(gpu_scenarios PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/../lib"
    INSTALL_RPATH_USE_LINK_PATH OFF)
  add_dependencies(gpu_scenarios nccl_double)
endif()

add_executable(restricted_kernel restricted_kernel.cpp)
