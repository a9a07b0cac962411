add_library(hvd_api INTERFACE)
target_include_directories(hvd_api INTERFACE include)

foreach(folder protocol kernels negotiation backends tracing tuning elastic)
  add_subdirectory(${folder})
endforeach()

hvd_component(hvd_core
  SOURCES cpu/adasum.cpp cpu/executor.cpp cpu/float_average.cpp cpu/hierarchical_collectives.cpp
          engine/batch_tensors.cpp engine/dropped_error.cpp engine/engine.cpp engine/operation_records.cpp
          engine/rounds.cpp engine/tuning_run.cpp
          gpu/gpu_collectives.cpp gpu/gpu_executor.cpp gpu/gpu_queue.cpp
          progress/progress_writer.cpp progress/stall_warner.cpp
          session/agent_link.cpp session/group.cpp session/launch_variables.cpp session/log.cpp session/membership.cpp
          session/topology.cpp session/tunables.cpp
  PUBLIC hvd_backend_gloo hvd_backend_mpi hvd_backend_nccl hvd_backend_shared_memory hvd_negotiation hvd_tracing
         hvd_tuning
  PRIVATE spdlog::spdlog)

add_library(hvd SHARED
  api/balancer.cpp api/communicator.cpp api/elastic.cpp api/float16.cpp api/gpu.cpp api/handle.cpp api/sampler.cpp
  api/section.cpp api/session.cpp api/step.cpp)
add_library(hvd::hvd ALIAS hvd)
target_sources(hvd PUBLIC FILE_SET HEADERS BASE_DIRS include FILES
  include/hvd/balancer.hpp include/hvd/communicator.hpp include/hvd/elastic.hpp include/hvd/error.hpp
  include/hvd/export.hpp include/hvd/gpu.hpp include/hvd/handle.hpp include/hvd/hvd.hpp include/hvd/section.hpp
  include/hvd/session.hpp include/hvd/step.hpp include/hvd/types.hpp)
target_compile_features(hvd PUBLIC cxx_std_20)
target_link_libraries(hvd PRIVATE hvd_core hvd_elastic)
# A program's own copy of Gloo or spdlog must not be mixed up with ours.
target_link_options(hvd PRIVATE LINKER:--exclude-libs,ALL)
# Its exit handlers must outlast a dlclose.
target_link_options(hvd PRIVATE LINKER:-z,nodelete)
set_target_properties(hvd PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 1)

add_subdirectory(bench)
