hvd_component(hvdrun_sync
  SOURCES file_tree.cpp ignore_rules.cpp job_copy.cpp object_store.cpp scan.cpp snapshot.cpp sync_store.cpp
  PUBLIC hvdrun_content_hash hvdrun_hosts hvdrun_os hvdrun_wire)
target_compile_definitions(hvdrun_sync PRIVATE HVD_LIBRARY_SONAME="$<TARGET_SONAME_FILE_NAME:hvd>")
