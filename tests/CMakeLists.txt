add_subdirectory(programs)
add_subdirectory(unit)

# Debian's pytest belongs to Debian's Python, which need not be the first on the PATH.
find_program(HVD_TEST_PYTHON python3 HINTS /usr/bin REQUIRED)
file(GLOB integration_tests CONFIGURE_DEPENDS integration/test_*.py)
foreach(script IN LISTS integration_tests)
  cmake_path(GET script STEM name)
  string(REPLACE "test_" "integration." name ${name})
  add_test(NAME ${name} COMMAND ${HVD_TEST_PYTHON} -m pytest ${script} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  set_tests_properties(${name} PROPERTIES LABELS integration TIMEOUT 900
    ENVIRONMENT "HVD_BUILD_DIR=${PROJECT_BINARY_DIR};PYTHONDONTWRITEBYTECODE=1")
endforeach()
