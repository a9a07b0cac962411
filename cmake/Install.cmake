include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/hvd")
install(TARGETS hvdrun hvd-agent hvd-bench)
install(TARGETS hvd EXPORT hvd FILE_SET HEADERS)
install(EXPORT hvd NAMESPACE hvd:: FILE hvdConfig.cmake DESTINATION "${package_dir}")
write_basic_package_version_file("${PROJECT_BINARY_DIR}/hvdConfigVersion.cmake" COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/hvdConfigVersion.cmake" DESTINATION "${package_dir}")
install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DOCDIR}" RENAME copyright)

# The pages link to each other and to the samples, so they keep their places.
install(FILES CHANGELOG.md LICENSE README.md DESTINATION "${CMAKE_INSTALL_DOCDIR}")
install(DIRECTORY docs examples hostfiles DESTINATION "${CMAKE_INSTALL_DOCDIR}" USE_SOURCE_PERMISSIONS
  PATTERN __pycache__ EXCLUDE)

add_custom_target(installable DEPENDS hvdrun hvd-agent hvd-bench man_and_completions)
if(TARGET train)
  set(examples_dir "${CMAKE_INSTALL_LIBEXECDIR}/hvdrun")
  file(RELATIVE_PATH examples_to_lib "${CMAKE_INSTALL_FULL_LIBEXECDIR}/hvdrun" "${CMAKE_INSTALL_FULL_LIBDIR}")
  set_target_properties(hello train PROPERTIES INSTALL_RPATH "$ORIGIN/${examples_to_lib}")
  install(TARGETS hello train DESTINATION "${examples_dir}")
  add_dependencies(installable hello train)
endif()
