hvd_component(hvdrun_transport
  SOURCES agent_command.cpp command_channel.cpp config_outline.cpp host_keys.cpp libssh_plan.cpp link.cpp
          plain_config.cpp route.cpp srun_command.cpp ssh_channel.cpp ssh_client.cpp ssh_failure.cpp ssh_login.cpp
          ssh_patterns.cpp ssh_reader.cpp ssh_settings.cpp tcp_connect.cpp
  PUBLIC hvdrun_hosts hvdrun_os hvdrun_wire
  PRIVATE PkgConfig::LIBSSH)
