hvd_component(hvd_negotiation
  SOURCES coordinator.cpp fusion.cpp mismatch.cpp negotiation.cpp requests.cpp response_cache.cpp
  PUBLIC hvd_api hvd_kernels hvd_protocol)
