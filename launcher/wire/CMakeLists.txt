# Static, so that the agent needs only the C and C++ runtimes.
find_library(HVD_STATIC_ZLIB NAMES libz.a z REQUIRED)
hvd_component(hvdrun_wire SOURCES deflated.cpp greeting.cpp messages.cpp PUBLIC hvd_protocol PRIVATE ${HVD_STATIC_ZLIB})
target_include_directories(hvdrun_wire SYSTEM PRIVATE ${ZLIB_INCLUDE_DIRS})
