hvd_component(hvdrun_page
  SOURCES assets.cpp chart_data.cpp findings.cpp html.cpp job_events.cpp job_series.cpp page.cpp time_shares.cpp
  PUBLIC hvdrun_history
  PRIVATE nlohmann_json::nlohmann_json)
set(assets "${CMAKE_CURRENT_SOURCE_DIR}/charts.js" "${CMAKE_CURRENT_SOURCE_DIR}/page.css"
  "${HVD_DYGRAPHS_DIR}/dygraph.min.js" "${HVD_DYGRAPHS_DIR}/dygraph.min.css" "${HVD_DYGRAPHS_LICENSE}")
set_source_files_properties(assets.cpp PROPERTIES OBJECT_DEPENDS "${assets}" COMPILE_DEFINITIONS
  "HVD_PAGE_DIR=\"${CMAKE_CURRENT_SOURCE_DIR}\";HVD_DYGRAPHS_DIR=\"${HVD_DYGRAPHS_DIR}\";HVD_DYGRAPHS_LICENSE=\"${HVD_DYGRAPHS_LICENSE}\"")
