hvd_component(hvdrun_transport
  SOURCES agent_bundle.cpp agent_command.cpp command_channel.cpp link.cpp srun_command.cpp
          ssh/host_keys.cpp ssh/libssh_plan.cpp ssh/route.cpp ssh/ssh_channel.cpp ssh/ssh_client.cpp ssh/ssh_config.cpp
          ssh/ssh_failure.cpp ssh/ssh_login.cpp ssh/ssh_reader.cpp ssh/ssh_settings.cpp ssh/tcp_connect.cpp
  PUBLIC hvdrun_hosts hvdrun_os hvdrun_wire
  PRIVATE hvdrun_content_hash OpenSSL::Crypto ssh)

file(READ install_agent.sh script)
file(CONFIGURE OUTPUT install_agent.inc CONTENT "R\"script(@script@)script\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS install_agent.sh)
target_include_directories(hvdrun_transport PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
