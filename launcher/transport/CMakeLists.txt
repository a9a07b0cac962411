hvd_component(hvdrun_transport
  SOURCES agent_command.cpp command_channel.cpp link.cpp srun_command.cpp
          ssh/host_keys.cpp ssh/libssh_plan.cpp ssh/route.cpp ssh/ssh_channel.cpp ssh/ssh_client.cpp ssh/ssh_config.cpp
          ssh/ssh_failure.cpp ssh/ssh_login.cpp ssh/ssh_reader.cpp ssh/ssh_settings.cpp ssh/tcp_connect.cpp
  PUBLIC hvdrun_hosts hvdrun_os hvdrun_wire
  PRIVATE OpenSSL::Crypto PkgConfig::LIBSSH)
