hvd_component(hvdrun_agent
  SOURCES agent.cpp clock_map.cpp cpu_binding.cpp crew.cpp ctrl_c.cpp driver_link.cpp error_file.cpp guardian.cpp heartbeat.cpp
          horovod_notices.cpp horovod_server.cpp host_inspection.cpp http_server.cpp line_cutter.cpp oom_watch.cpp
          output_pump.cpp pmi_server.cpp pmix_server.cpp probes.cpp process_table.cpp process_tree.cpp rank_monitor.cpp
          rank_service.cpp session_server.cpp stack_dumper.cpp store_packing.cpp trace_relay.cpp tree_stopper.cpp
          sole_address.cpp warning_relay.cpp worker.cpp worker_environment.cpp
          mpi_environment.cpp mpi_processes.cpp pmix_group_relay.cpp pmix_requests.cpp
  PUBLIC hvdrun_hosts hvdrun_os hvdrun_wire
  PRIVATE Boost::headers nlohmann_json::nlohmann_json OpenSSL::Crypto PkgConfig::HWLOC PkgConfig::PMIX)

# The agent carries this library in itself. It is loaded into users' programs, so it is never sanitized.
set(preload_image "${CMAKE_CURRENT_BINARY_DIR}/libhvd_sole_address.so")
add_library(hvd_sole_address MODULE sole_address_preload.cpp)
set_target_properties(hvd_sole_address PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
target_compile_options(hvd_sole_address PRIVATE -fno-exceptions -fno-sanitize=all)
target_link_options(hvd_sole_address PRIVATE -fno-sanitize=all)
target_link_libraries(hvd_sole_address PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(hvdrun_agent hvd_sole_address)
set_source_files_properties(sole_address.cpp PROPERTIES OBJECT_DEPENDS "${preload_image}"
  COMPILE_DEFINITIONS HVD_PRELOAD_IMAGE="${preload_image}")

add_executable(hvd-agent main.cpp pmix_gate.cpp)
target_link_libraries(hvd-agent PRIVATE hvdrun_agent)
