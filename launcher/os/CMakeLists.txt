hvd_component(hvdrun_os
  SOURCES bare_thread.cpp child_reaper.cpp command_output.cpp event_loop.cpp expiry.cpp fd_streams.cpp
          host_resources.cpp interfaces.cpp loopback.cpp plugins.cpp port_reservation.cpp private_directory.cpp
          python.cpp resource_limits.cpp run_command.cpp serial_thread.cpp spawn.cpp system.cpp
  PUBLIC hvd_common Threads::Threads
  PRIVATE Boost::headers ${CMAKE_DL_LIBS})
file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_property(SOURCE plugins.cpp APPEND PROPERTY COMPILE_DEFINITIONS HVD_BIN_TO_LIB="${bin_to_lib}")

# The program chooses its libcrypto: static in the agent, and libssh's in the driver.
hvd_component(hvdrun_content_hash SOURCES content_hash.cpp PUBLIC hvd_common)
target_include_directories(hvdrun_content_hash SYSTEM PRIVATE ${OPENSSL_INCLUDE_DIR})
target_compile_definitions(hvdrun_content_hash PRIVATE OPENSSL_SUPPRESS_DEPRECATED)
