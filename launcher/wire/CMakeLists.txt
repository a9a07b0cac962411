hvd_component(hvdrun_wire SOURCES deflated.cpp greeting.cpp messages.cpp PUBLIC hvd_protocol PRIVATE ZLIB::ZLIB)
