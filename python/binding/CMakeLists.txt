# hvdrun._libhvd. nanobind can use Python's stable ABI only from 3.12 on, so the portable wheel has a module for each
# version before that. nanobind's own CMake functions serve one Python only.
if(NOT HVD_PYTHON_HEADERS)
  set(headers Development.Module)
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter ${headers})
execute_process(COMMAND "${Python_EXECUTABLE}" -c "import nanobind; print(nanobind.__path__[0], end='')"
  OUTPUT_VARIABLE nanobind_root COMMAND_ERROR_IS_FATAL ANY)

function(hvd_python_module abi include_directories)
  set(target hvd_python_${abi})
  add_library(${target}_nanobind OBJECT "${nanobind_root}/src/nb_combined.cpp")
  target_include_directories(${target}_nanobind SYSTEM PUBLIC "${nanobind_root}/include" ${include_directories}
    PRIVATE "${nanobind_root}/ext/robin_map/include")
  target_compile_options(${target}_nanobind PRIVATE -w -fno-strict-aliasing -DNB_BUILD)
  target_compile_definitions(${target}_nanobind PUBLIC NB_DOMAIN=hvdrun $<$<STREQUAL:${abi},abi3>:Py_LIMITED_API=0x030C0000>)
  set_target_properties(${target}_nanobind PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

  add_library(${target} MODULE
    hashed_copy.cpp interpreter.cpp module.cpp operations.cpp parts.cpp sessions.cpp training.cpp)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${target} PRIVATE ${target}_nanobind hvd Threads::Threads)
  # The package loads libhvd first, from wherever the installer has put it. The search path holds only within the
  # wheel, where auditwheel follows it.
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME _libhvd SUFFIX ".${abi}.so"
    INSTALL_RPATH "$ORIGIN/../hvdrun-${PROJECT_VERSION}.data/data/lib" INSTALL_RPATH_USE_LINK_PATH OFF UNITY_BUILD ON)
  if(SKBUILD)
    install(TARGETS ${target} DESTINATION "${SKBUILD_PLATLIB_DIR}/hvdrun")
  endif()
endfunction()

file(GLOB nanobind_license "${nanobind_root}-*.dist-info/licenses/LICENSE")
install(FILES ${nanobind_license} DESTINATION "${CMAKE_INSTALL_DOCDIR}/licenses/nanobind")

if(HVD_PYTHON_HEADERS)
  hvd_python_module(cpython-310-x86_64-linux-gnu "${HVD_PYTHON_HEADERS}/3.10/include/python3.10")
  hvd_python_module(cpython-311-x86_64-linux-gnu "${HVD_PYTHON_HEADERS}/3.11/include/python3.11")
  hvd_python_module(abi3 "${HVD_PYTHON_HEADERS}/3.12/include/python3.12")
else()
  hvd_python_module("${Python_SOABI}" "${Python_INCLUDE_DIRS}")
endif()
