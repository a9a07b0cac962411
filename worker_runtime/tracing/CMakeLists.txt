hvd_component(hvd_tracing SOURCES recorder.cpp PUBLIC hvd_api hvd_protocol)
