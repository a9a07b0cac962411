hvd_component(hvd_elastic SOURCES permutation.cpp tracked_variables.cpp PUBLIC hvd_api hvd_common)
