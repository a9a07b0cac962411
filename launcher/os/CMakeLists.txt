hvd_component(hvdrun_os
  SOURCES bare_thread.cpp child_reaper.cpp event_loop.cpp fd_streams.cpp interfaces.cpp loopback.cpp plugins.cpp
          port_reservation.cpp private_directory.cpp resource_limits.cpp run_command.cpp serial_thread.cpp spawn.cpp
          system.cpp
  PUBLIC hvd_common Threads::Threads
  PRIVATE Boost::headers ${CMAKE_DL_LIBS})
file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_property(SOURCE plugins.cpp APPEND PROPERTY COMPILE_DEFINITIONS HVD_BIN_TO_LIB="${bin_to_lib}")
