hvd_component(hvdrun_tracing
  SOURCES chrome_trace.cpp profile.cpp timeline_files.cpp trace_file.cpp
  PUBLIC hvdrun_supervisor
  PRIVATE hvdrun_os nlohmann_json::nlohmann_json)
