hvd_component(fuzz_targets SOURCES agent_messages.cpp checkpoint.cpp peer_input.cpp record.cpp targets.cpp
  user_input.cpp
  PUBLIC hvdrun_agent hvdrun_driver PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(fuzz_targets PRIVATE -O0)

# Only clang can link it; see the preset `fuzz`.
add_executable(fuzzer EXCLUDE_FROM_ALL fuzzer.cpp)
target_link_libraries(fuzzer PRIVATE fuzz_targets)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
