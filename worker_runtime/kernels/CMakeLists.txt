hvd_component(hvd_kernels SOURCES compression.cpp half.cpp kernels.cpp wire_format.cpp
  PUBLIC hvd_api PRIVATE Eigen3::Eigen hvd_highway)
# Highway compiles this file once for each instruction set, by including it again.
set_source_files_properties(kernels.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS "-O3;-ffp-contract=off")
