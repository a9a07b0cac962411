hvd_component(hvd_protocol SOURCES framing.cpp worker_messages.cpp PUBLIC hvd_common Boost::headers)
