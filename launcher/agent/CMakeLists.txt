add_subdirectory(pmix)

# The agent needs only the C and C++ runtimes, so that it runs on a host with nothing installed.
find_library(HVD_STATIC_LIBCRYPTO NAMES libcrypto.a crypto REQUIRED)
hvd_component(hvdrun_agent
  SOURCES agent.cpp driver_link.cpp guardian.cpp host_inspection.cpp probes.cpp rank_service.cpp shutdown.cpp
          software_check.cpp sync/copy_layout.cpp sync/sync_receiver.cpp
          commits/commit_server.cpp commits/commit_stores.cpp
          gpus/gpu_watch.cpp gpus/nvml.cpp measuring/host_speed.cpp measuring/link_speed.cpp
          monitor/host_sampler.cpp monitor/step_meter.cpp
          monitor/clock_map.cpp monitor/heartbeat.cpp monitor/host_monitor.cpp monitor/oom_watch.cpp
          monitor/rank_monitor.cpp monitor/stack_dumper.cpp monitor/trace_relay.cpp monitor/warning_relay.cpp
          output/line_cutter.cpp output/output_pump.cpp
          python/hook_files.cpp python/hook_server.cpp python/python_stack.cpp python/python_worker.cpp
          python/stack_by_signal.cpp python/standby.cpp
          rendezvous/horovod_notices.cpp rendezvous/horovod_server.cpp rendezvous/http_server.cpp
          rendezvous/mpi_environment.cpp rendezvous/mpi_processes.cpp rendezvous/mpi_service.cpp
          rendezvous/pmi_server.cpp rendezvous/pmix_service.cpp rendezvous/session_server.cpp
          rendezvous/store_packing.cpp
          workers/cpu_binding.cpp workers/ctrl_c.cpp workers/error_file.cpp
          workers/local_workers.cpp workers/process_table.cpp workers/process_tree.cpp workers/address_filter.cpp
          workers/tree_stopper.cpp workers/worker.cpp workers/worker_environment.cpp workers/worker_launcher.cpp
  PUBLIC hvdrun_hosts hvdrun_os hvdrun_part_file hvdrun_sync hvdrun_wire
  PRIVATE Boost::headers nlohmann_json::nlohmann_json hvdrun_content_hash ${HVD_STATIC_LIBCRYPTO} ${CMAKE_DL_LIBS} rt)
target_include_directories(hvdrun_agent SYSTEM PRIVATE ${OPENSSL_INCLUDE_DIR})
target_compile_definitions(hvdrun_agent PRIVATE OPENSSL_SUPPRESS_DEPRECATED)

# The agent carries this library in itself. It is loaded into users' programs, so it is never sanitized.
set(preload_image "${CMAKE_CURRENT_BINARY_DIR}/libhvd_address_filter.so")
add_library(hvd_address_filter MODULE workers/address_filter_preload.cpp)
set_target_properties(hvd_address_filter PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
target_compile_options(hvd_address_filter PRIVATE -fno-exceptions -fno-sanitize=all)
target_link_options(hvd_address_filter PRIVATE -fno-sanitize=all)
target_link_libraries(hvd_address_filter PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(hvdrun_agent hvd_address_filter)
set_source_files_properties(workers/address_filter.cpp PROPERTIES OBJECT_DEPENDS "${preload_image}"
  COMPILE_DEFINITIONS HVD_PRELOAD_IMAGE="${preload_image}")

# It carries the Python hook likewise. The fixed date keeps the agent's content hash the same from build to build.
set(hook_archive "${CMAKE_CURRENT_BINARY_DIR}/hvdrun-hook.zip")
file(GLOB_RECURSE hook_sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/python/hook/*.py")
add_custom_command(OUTPUT "${hook_archive}"
  COMMAND "${CMAKE_COMMAND}" -E tar cf "${hook_archive}" --format=zip --mtime=2000-01-01 -- ${hook_sources}
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/python/hook" DEPENDS ${hook_sources} VERBATIM)
add_custom_target(hvd_python_hook DEPENDS "${hook_archive}")
add_dependencies(hvdrun_agent hvd_python_hook)
set_source_files_properties(python/hook_files.cpp PROPERTIES OBJECT_DEPENDS "${hook_archive}"
  COMPILE_DEFINITIONS HVD_HOOK_ARCHIVE="${hook_archive}")

set(standby_program "${PROJECT_SOURCE_DIR}/python/standby/hvd_standby.py")
set_source_files_properties(python/standby.cpp PROPERTIES OBJECT_DEPENDS "${standby_program}"
  COMPILE_DEFINITIONS HVD_STANDBY_PROGRAM="${standby_program}")

add_executable(hvd-agent main.cpp rendezvous/pmix_gate.cpp)
target_link_libraries(hvd-agent PRIVATE hvdrun_agent)
target_link_options(hvd-agent PRIVATE LINKER:--export-dynamic-symbol=accept,--export-dynamic-symbol=listen)
add_dependencies(hvd-agent hvd_mpi hvd_pmix)

# Loading libstdc++ would be a sixth of an agent's start. With a copy each, the two count exceptions in flight apart, so
# neither may ask std::uncaught_exceptions().
include(CheckLinkerFlag)
check_linker_flag(CXX -static-libstdc++ HVD_HAS_STATIC_LIBSTDCXX)
if(HVD_HAS_STATIC_LIBSTDCXX)
  set_property(TARGET hvd-agent hvd_pmix APPEND PROPERTY LINK_OPTIONS -static-libstdc++ LINKER:--gc-sections)
endif()
