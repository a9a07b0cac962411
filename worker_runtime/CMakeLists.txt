add_library(hvd_api INTERFACE)
target_include_directories(hvd_api INTERFACE include)

foreach(directory protocol kernels negotiation backends rendezvous tracing tuning elastic)
  add_subdirectory(${directory})
endforeach()

hvd_component(hvd_core
  SOURCES cpu/adasum.cpp cpu/executor.cpp cpu/float_average.cpp cpu/hierarchical_collectives.cpp
          cpu/small_operations.cpp
          engine/batch_tensors.cpp engine/callback_thread.cpp engine/coordinator_messages.cpp engine/engine.cpp
          engine/gpu_progress.cpp engine/message_transfer.cpp engine/operation.cpp
          engine/operation_records.cpp engine/pending_operations.cpp
          engine/point_to_point.cpp engine/round_runner.cpp engine/tuning_run.cpp engine/unreported_errors.cpp
          gpu/enqueued_rounds.cpp gpu/gpu_collectives.cpp gpu/gpu_executor.cpp gpu/gpu_queue.cpp
          progress/progress_writer.cpp progress/stall_warner.cpp
          session/group.cpp session/log.cpp session/membership.cpp session/process_sets.cpp session/topology.cpp
          session/tunables.cpp
  PUBLIC hvd_backend_nccl hvd_backend_shared_memory hvd_negotiation hvd_rendezvous hvd_tracing hvd_tuning)

add_library(hvd SHARED
  api/balancer.cpp api/commit_exchange.cpp api/commits.cpp api/communicator.cpp api/elastic.cpp api/float16.cpp
  api/gpu.cpp api/handle.cpp api/make_operation.cpp api/sampler.cpp api/section.cpp api/session.cpp api/step.cpp)
add_library(hvd::hvd ALIAS hvd)
file(GLOB public_headers CONFIGURE_DEPENDS include/hvd/*.hpp)
target_sources(hvd PUBLIC FILE_SET HEADERS BASE_DIRS include FILES ${public_headers})
target_compile_features(hvd PUBLIC cxx_std_20)
target_link_libraries(hvd PRIVATE hvd_core hvd_elastic)
add_dependencies(hvd hvd_mpi)
# It exports only its API, so that a program's own Gloo or fmt is not mixed up with ours. Its exit handlers must outlast
# a dlclose.
target_link_options(hvd PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" LINKER:-z,nodelete)
set_target_properties(hvd PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 1
  LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")

# A small collective is a few hundred nanoseconds of short calls through these. Inlining them saves a fifth. Vectorised
# copies of their small structs stall on the stores before them.
include(CheckIPOSupported)
check_ipo_supported(RESULT has_ipo LANGUAGES CXX)
foreach(target hvd hvd_backend_shared_memory hvd_core hvd_negotiation)
  set_property(TARGET ${target} PROPERTY INTERPROCEDURAL_OPTIMIZATION_RELEASE ${has_ipo})
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O3 -fno-plt -fno-tree-slp-vectorize>)
  # GCC 12 reports reads past Boost's small_vector that cannot occur.
  target_link_options(${target} PUBLIC $<BUILD_INTERFACE:$<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overread>>)
endforeach()

add_subdirectory(bench)
