add_executable(hvd-bench main.cpp options.cpp report.cpp trials.cpp)
target_link_libraries(hvd-bench PRIVATE hvd::hvd hvd_common cxxopts::cxxopts nlohmann_json::nlohmann_json)
