hvd_component(hvdrun_driver
  SOURCES agent_links.cpp check_report.cpp job_records.cpp console.cpp credits.cpp discovery.cpp driver.cpp dry_run_report.cpp
          earlier_logs.cpp event_log.cpp
          forwarding.cpp hand_over.cpp job_hosts.cpp job_plan.cpp jsrun_command.cpp line_labeller.cpp mpirun_command.cpp
          network_cache.cpp status_client.cpp status_document.cpp status_socket.cpp stdin_reader.cpp stdin_source.cpp
          suspension.cpp timeline.cpp
  PUBLIC hvdrun_cli hvdrun_supervisor hvdrun_tracing hvdrun_transport
  PRIVATE nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp)

add_executable(hvdrun main.cpp)
target_link_libraries(hvdrun PRIVATE hvdrun_driver)
add_dependencies(hvdrun hvd-agent)
