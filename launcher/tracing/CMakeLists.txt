hvd_component(hvdrun_tracing
  SOURCES chrome_trace.cpp profile.cpp trace_file.cpp
  PUBLIC hvdrun_supervisor
  PRIVATE nlohmann_json::nlohmann_json)
