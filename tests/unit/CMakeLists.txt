find_package(Catch2 CONFIG REQUIRED)
include(Catch)

add_library(catch_main OBJECT main.cpp)
target_include_directories(catch_main PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(catch_main PUBLIC Catch2::Catch2)
target_compile_options(catch_main PRIVATE -O0)

# hvd_unit_tests(NAME SOURCES files... LIBRARIES targets...)
function(hvd_unit_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE catch_main ${arg_LIBRARIES})
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  catch_discover_tests(${name} TEST_PREFIX "unit." PROPERTIES LABELS unit TIMEOUT 300)
endfunction()

hvd_unit_tests(launcher_tests
  SOURCES agent_test.cpp allocation_test.cpp command_line_test.cpp config_file_test.cpp credits_test.cpp
          fd_streams_test.cpp foreign_protocols_test.cpp fuzz_seeds_test.cpp host_list_test.cpp
          host_properties_test.cpp job_test.cpp history_test.cpp lines_test.cpp live_views_test.cpp
          measurements_test.cpp mpi_test.cpp network_cache_test.cpp network_choice_test.cpp observation_test.cpp
          recovery_test.cpp root_cause_test.cpp simulated_cluster.cpp ssh_config_test.cpp supervision_test.cpp
          sync_scan_test.cpp torchrun_flags_test.cpp tracing_test.cpp wire_test.cpp
  LIBRARIES fuzz_targets hvdrun_agent hvdrun_driver)
target_compile_definitions(launcher_tests PRIVATE HVD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
hvd_unit_tests(runtime_tests
  SOURCES elastic_state_test.cpp kernels_test.cpp launcher_variables_test.cpp negotiation_test.cpp progress_test.cpp
          tuning_test.cpp hashed_copy_test.cpp "${PROJECT_SOURCE_DIR}/python/binding/hashed_copy.cpp"
  LIBRARIES hvd_core hvd_elastic hvd_highway)
