hvd_component(hvd_protocol SOURCES framing.cpp PUBLIC hvd_common Boost::headers)
