hvd_component(hvdrun_cli
  SOURCES command_line.cpp config_file.cpp help.cpp limit_settings.cpp mode_settings.cpp mpi_arguments.cpp option_table.cpp
          option_values.cpp recovery_settings.cpp settings.cpp launcher_settings.cpp torchrun_flags.cpp
          tracing_settings.cpp
  PUBLIC hvdrun_hosts hvdrun_os hvdrun_wire
  PRIVATE yaml-cpp::yaml-cpp)
target_compile_definitions(hvdrun_cli PRIVATE HVD_HAS_NCCL=$<BOOL:${HVD_HAS_NCCL}>)
