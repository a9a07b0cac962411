hvd_component(hvdrun_history
  SOURCES blame.cpp figure_text.cpp job_id.cpp output_log.cpp
          process_identity.cpp pruning.cpp record_files.cpp record_writer.cpp
          records.cpp sample_rows.cpp straggler_tally.cpp summary.cpp
  PUBLIC hvdrun_supervisor
  PRIVATE hvdrun_os nlohmann_json::nlohmann_json)
