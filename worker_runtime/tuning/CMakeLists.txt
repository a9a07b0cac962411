hvd_component(hvd_tuning
  SOURCES autotuner.cpp batch_shares.cpp bayesian_search.cpp gaussian_process.cpp trial_log.cpp
  PUBLIC hvd_common
  PRIVATE Eigen3::Eigen)
# Unoptimised, Eigen is too slow for a search to end.
target_compile_options(hvd_tuning PRIVATE $<$<NOT:$<CONFIG:Release>>:-O1>)
