find_package(ZLIB REQUIRED)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/examples")

add_executable(hello hello.cpp)
target_link_libraries(hello PRIVATE hvd::hvd)

add_executable(hello_gpu hello_gpu.cpp)
target_link_libraries(hello_gpu PRIVATE hvd::hvd)

add_executable(train
  trainer/dataset.cpp trainer/layers.cpp trainer/main.cpp trainer/model.cpp trainer/options.cpp trainer/slowdowns.cpp
  trainer/training.cpp)
target_link_libraries(train PRIVATE hvd::hvd cxxopts::cxxopts Eigen3::Eigen ZLIB::ZLIB)
