hvd_component(hvdrun_os
  SOURCES bare_thread.cpp child_reaper.cpp event_loop.cpp fd_streams.cpp interfaces.cpp loopback.cpp port_reservation.cpp
          private_directory.cpp resource_limits.cpp run_command.cpp serial_thread.cpp spawn.cpp system.cpp
  PUBLIC hvd_common Threads::Threads
  PRIVATE Boost::headers)
