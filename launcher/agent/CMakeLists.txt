hvd_component(hvdrun_agent
  SOURCES agent.cpp clock_map.cpp cpu_binding.cpp crew.cpp driver_link.cpp error_file.cpp guardian.cpp heartbeat.cpp
          horovod_notices.cpp horovod_server.cpp host_inspection.cpp http_server.cpp line_cutter.cpp oom_watch.cpp
          output_pump.cpp pmi_server.cpp pmix_server.cpp probes.cpp process_table.cpp process_tree.cpp rank_monitor.cpp
          rank_service.cpp session_server.cpp stack_dumper.cpp store_packing.cpp trace_relay.cpp tree_stopper.cpp
          worker.cpp worker_environment.cpp
  PUBLIC hvdrun_hosts hvdrun_os hvdrun_wire
  PRIVATE Boost::headers nlohmann_json::nlohmann_json OpenSSL::Crypto PkgConfig::HWLOC PkgConfig::PMIX)

add_executable(hvd-agent main.cpp pmix_gate.cpp)
target_link_libraries(hvd-agent PRIVATE hvdrun_agent)
