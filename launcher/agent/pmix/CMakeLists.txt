add_library(hvd_pmix MODULE group_relay.cpp requests.cpp server.cpp)
target_link_libraries(hvd_pmix PRIVATE hvd_common Threads::Threads)
target_include_directories(hvd_pmix SYSTEM PRIVATE ${PMIX_INCLUDE_DIRS})
# With -z now, a libpmix that is too old fails to load, and not in the middle of a job.
target_link_options(hvd_pmix PRIVATE LINKER:-z,now LINKER:--exclude-libs,ALL)
set_target_properties(hvd_pmix PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/hvd")
install(TARGETS hvd_pmix LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}/hvd")
