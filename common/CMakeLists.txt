hvd_component(hvd_common
  SOURCES devices.cpp earlier_files.cpp files.cpp ip_address.cpp memory_file.cpp mpi_libraries.cpp
          nccl_settings.cpp shell_words.cpp text.cpp unix_socket.cpp version.cpp
  PUBLIC hvd_fmt
  PRIVATE ${CMAKE_DL_LIBS})
set_property(SOURCE version.cpp APPEND PROPERTY COMPILE_DEFINITIONS HVD_VERSION="${PROJECT_VERSION}")
