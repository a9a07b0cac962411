hvd_component(hvdrun_agent
  SOURCES agent.cpp cpu_binding.cpp guardian.cpp host_inspection.cpp job_folders.cpp line_cutter.cpp output_pump.cpp
          pmix_server.cpp probes.cpp process_tree.cpp session_server.cpp tree_stopper.cpp worker.cpp
          worker_environment.cpp
  PUBLIC hvdrun_hosts hvdrun_os hvdrun_wire
  PRIVATE Boost::headers PkgConfig::HWLOC PkgConfig::PMIX)

add_executable(hvd-agent main.cpp)
target_link_libraries(hvd-agent PRIVATE hvdrun_agent)
