hvd_component(hvdrun_agent
  SOURCES agent.cpp driver_link.cpp guardian.cpp host_inspection.cpp probes.cpp
          monitor/clock_map.cpp monitor/heartbeat.cpp monitor/oom_watch.cpp monitor/rank_monitor.cpp
          monitor/stack_dumper.cpp monitor/trace_relay.cpp monitor/warning_relay.cpp
          output/line_cutter.cpp output/output_pump.cpp
          rendezvous/horovod_notices.cpp rendezvous/horovod_server.cpp rendezvous/http_server.cpp
          rendezvous/mpi_environment.cpp rendezvous/mpi_processes.cpp rendezvous/pmi_server.cpp
          rendezvous/pmix_group_relay.cpp rendezvous/pmix_requests.cpp rendezvous/pmix_server.cpp
          rendezvous/rank_service.cpp rendezvous/session_server.cpp rendezvous/store_packing.cpp
          workers/cpu_binding.cpp workers/ctrl_c.cpp workers/error_file.cpp workers/local_workers.cpp
          workers/process_table.cpp workers/process_tree.cpp workers/sole_address.cpp workers/tree_stopper.cpp
          workers/worker.cpp workers/worker_environment.cpp
  PUBLIC hvdrun_hosts hvdrun_os hvdrun_wire
  PRIVATE Boost::headers nlohmann_json::nlohmann_json OpenSSL::Crypto PkgConfig::HWLOC PkgConfig::PMIX)

# The agent carries this library in itself. It is loaded into users' programs, so it is never sanitized.
set(preload_image "${CMAKE_CURRENT_BINARY_DIR}/libhvd_sole_address.so")
add_library(hvd_sole_address MODULE workers/sole_address_preload.cpp)
set_target_properties(hvd_sole_address PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
target_compile_options(hvd_sole_address PRIVATE -fno-exceptions -fno-sanitize=all)
target_link_options(hvd_sole_address PRIVATE -fno-sanitize=all)
target_link_libraries(hvd_sole_address PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(hvdrun_agent hvd_sole_address)
set_source_files_properties(workers/sole_address.cpp PROPERTIES OBJECT_DEPENDS "${preload_image}"
  COMPILE_DEFINITIONS HVD_PRELOAD_IMAGE="${preload_image}")

add_executable(hvd-agent main.cpp rendezvous/pmix_gate.cpp)
target_link_libraries(hvd-agent PRIVATE hvdrun_agent)
