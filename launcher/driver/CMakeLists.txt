hvd_component(hvdrun_driver
  SOURCES agent_links.cpp detachment.cpp driver.cpp suspension.cpp
          checkpoints/checkpoint_write.cpp checkpoints/checkpoint_writer.cpp checkpoints/commit_finder.cpp
          checkpoints/commit_holders.cpp checkpoints/job_commits.cpp
          commands/attach.cpp commands/commands.cpp commands/find_job.cpp commands/history.cpp commands/job_status.cpp
          commands/outliers.cpp commands/screen.cpp commands/status.cpp commands/watch_table.cpp
          external/hand_over.cpp external/hand_over_record.cpp external/jsrun_command.cpp external/mpirun_command.cpp
          input/stdin_reader.cpp input/stdin_source.cpp
          output/console.cpp output/credits.cpp output/earlier_logs.cpp output/line_labeller.cpp output/printing.cpp
          plan/discovery.cpp plan/job_hosts.cpp plan/job_plan.cpp plan/network_cache.cpp
          reports/check_report.cpp reports/dry_run_report.cpp reports/event_log.cpp reports/job_records.cpp
          reports/job_recorder.cpp reports/job_socket.cpp reports/live_figures.cpp reports/metrics_file.cpp
          reports/measurement_report.cpp reports/metrics_text.cpp reports/status_document.cpp reports/timeline.cpp
          sync/job_snapshot.cpp sync/sync_sender.cpp
  PUBLIC hvdrun_checkpoints hvdrun_cli hvdrun_history hvdrun_page hvdrun_supervisor hvdrun_sync
         hvdrun_tracing hvdrun_transport
  PRIVATE nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp)

add_executable(hvdrun main.cpp)
target_link_libraries(hvdrun PRIVATE hvdrun_driver)
add_dependencies(hvdrun hvd hvd-agent)
