# The toolchain of scripts/wheel, which has made the directory $HVD_WHEEL_TOOLS. It builds for glibc 2.28.
set(tools "$ENV{HVD_WHEEL_TOOLS}")
set(CMAKE_C_COMPILER "${tools}/compiler/bin/x86_64-conda-linux-gnu-gcc")
set(CMAKE_CXX_COMPILER "${tools}/compiler/bin/x86_64-conda-linux-gnu-g++")
list(PREPEND CMAKE_PREFIX_PATH "${tools}/libraries")

# The libstdc++.so in this directory is a linker script: GCC 8's shared library, and then the compiler's static one for
# what that lacks. A wholly static libstdc++ would give libhvd and its user's program separate counts of the exceptions
# in flight.
foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-L\"${tools}/link\" -pthread -Wl,--exclude-libs,libstdc++.a")
endforeach()

cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH checkout)
set(CMAKE_CXX_FLAGS_INIT "\"-ffile-prefix-map=${checkout}/=\"")

set(HVD_PYTHON_HEADERS "${tools}/python-headers")
set(HVD_BUNDLE_FROM "${tools}/libraries/lib")
set(HVD_BUNDLE_LICENSES "${tools}/licenses")
