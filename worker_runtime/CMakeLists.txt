add_subdirectory(protocol)
add_subdirectory(backends)

add_library(hvd SHARED core/communicator.cpp core/session.cpp)
add_library(hvd::hvd ALIAS hvd)
target_sources(hvd PUBLIC FILE_SET HEADERS BASE_DIRS include FILES
  include/hvd/communicator.hpp include/hvd/error.hpp include/hvd/export.hpp include/hvd/hvd.hpp
  include/hvd/session.hpp include/hvd/types.hpp)
target_compile_features(hvd PUBLIC cxx_std_20)
target_link_libraries(hvd PRIVATE hvd_backend_mpi)
set_target_properties(hvd PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
