hvd_component(hvd_protocol SOURCES framing.cpp progress_page.cpp worker_messages.cpp PUBLIC hvd_common Boost::headers)
