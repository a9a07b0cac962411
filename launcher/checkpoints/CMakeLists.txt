hvd_component(hvdrun_part_file SOURCES part_file.cpp PUBLIC hvd_protocol PRIVATE ${HVD_STATIC_ZLIB})
target_include_directories(hvdrun_part_file SYSTEM PRIVATE ${ZLIB_INCLUDE_DIRS})

hvd_component(hvdrun_checkpoints
  SOURCES checkpoint_directory.cpp manifest.cpp
  PUBLIC hvdrun_os hvdrun_part_file
  PRIVATE nlohmann_json::nlohmann_json)
