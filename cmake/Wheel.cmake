# What a wheel has beyond an install. It cannot hold symbolic links.
install(PROGRAMS python/hvd-which-python DESTINATION "${SKBUILD_SCRIPTS_DIR}")
install(FILES python/_hvdrun_horovod.py python/hvdrun.pth DESTINATION "${SKBUILD_PLATLIB_DIR}")

set_property(TARGET hvd PROPERTY VERSION)
file(GENERATE OUTPUT "${PROJECT_BINARY_DIR}/wheel/libhvd.so" CONTENT "INPUT($<TARGET_SONAME_FILE_NAME:hvd>)\n")
install(FILES "${PROJECT_BINARY_DIR}/wheel/libhvd.so" TYPE LIB)

if(HVD_BUNDLE_FROM)
  # libssh and what it needs, for the launcher alone. With DT_RPATH, LD_LIBRARY_PATH cannot put others in their place.
  set_target_properties(hvd hvd-agent hvd-bench hvd_mpi hvd_pmix hvdrun PROPERTIES INSTALL_RPATH_USE_LINK_PATH OFF)
  set_target_properties(hvd hvd-agent hvd_pmix PROPERTIES INSTALL_RPATH "")
  set_target_properties(hvdrun PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/hvd/ssh")
  target_link_options(hvdrun PRIVATE LINKER:--disable-new-dtags)
  install(CODE "set(bundle_from [[${HVD_BUNDLE_FROM}]])")
  install(CODE [[
    file(GET_RUNTIME_DEPENDENCIES LIBRARIES "${bundle_from}/libssh.so.4" RESOLVED_DEPENDENCIES_VAR libraries
         PRE_EXCLUDE_REGEXES "^(ld-linux|lib(c|dl|m|pthread|resolv|rt)\\.)")
    foreach(library "${bundle_from}/libssh.so.4" ${libraries})
      cmake_path(GET library FILENAME soname)
      file(REAL_PATH "${library}" file)
      file(INSTALL "${file}" DESTINATION "${CMAKE_INSTALL_PREFIX}/lib/hvd/ssh" RENAME "${soname}" TYPE PROGRAM)
    endforeach()
  ]])
  install(DIRECTORY "${HVD_BUNDLE_LICENSES}/" DESTINATION "${CMAKE_INSTALL_DOCDIR}/licenses")
endif()
