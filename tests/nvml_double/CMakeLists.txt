# A stand-in for libnvidia-ml.so.1, which a test selects with LD_LIBRARY_PATH. Never installed.
add_library(nvml_double SHARED nvml.cpp)
set_target_properties(nvml_double PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1 CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test-programs/nvml-double")
