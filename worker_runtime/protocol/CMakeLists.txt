hvd_component(hvd_protocol
  SOURCES commit_store.cpp commits.cpp framing.cpp progress_page.cpp trace_page.cpp worker_messages.cpp
  PUBLIC hvd_common Boost::headers)
