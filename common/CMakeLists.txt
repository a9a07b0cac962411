hvd_component(hvd_common SOURCES files.cpp ip_address.cpp shell_words.cpp text.cpp version.cpp PUBLIC fmt::fmt)
set_property(SOURCE version.cpp APPEND PROPERTY COMPILE_DEFINITIONS HVD_VERSION="${PROJECT_VERSION}")
