hvd_component(hvdrun_wire SOURCES greeting.cpp messages.cpp PUBLIC hvd_protocol)
