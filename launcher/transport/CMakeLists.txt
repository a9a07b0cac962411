hvd_component(hvdrun_transport
  SOURCES agent_command.cpp command_channel.cpp host_keys.cpp link.cpp route.cpp srun_command.cpp ssh_channel.cpp
          ssh_config.cpp ssh_login.cpp tcp_connect.cpp
  PUBLIC hvdrun_hosts hvdrun_os hvdrun_wire
  PRIVATE PkgConfig::LIBSSH)
