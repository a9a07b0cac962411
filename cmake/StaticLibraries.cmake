# Gloo, Highway and fmt, built from source as static libraries with hidden symbols. A process that loads libhvd may have
# other versions of them, as PyTorch does, and Debian has only shared ones.
#
# The sources come from a Debian mirror, by checksum. Without a network, unpack them yourself, and set
# FETCHCONTENT_SOURCE_DIR_GLOO, FETCHCONTENT_SOURCE_DIR_HIGHWAY and FETCHCONTENT_SOURCE_DIR_FMT.
include(FetchContent)

execute_process(COMMAND apt-get indextargets --no-release-info --format "$(REPO_URI)" OUTPUT_VARIABLE apt_repositories)
string(REGEX MATCH "https?://[^\n]+/debian/" apt_mirror "${apt_repositories}")
set(HVD_DEBIAN_MIRROR "${apt_mirror}" CACHE STRING "The URL of a Debian mirror; by default, the one that apt uses")

# Sets NAME_SOURCE_DIR. Further arguments go to FetchContent_Declare.
macro(hvd_fetch_source name path sha256)
  string(TOUPPER ${name} upper_name)
  if(NOT HVD_DEBIAN_MIRROR AND NOT FETCHCONTENT_SOURCE_DIR_${upper_name})
    message(FATAL_ERROR "The source of ${name} is needed. Set HVD_DEBIAN_MIRROR to the URL of any Debian mirror, or "
                        "FETCHCONTENT_SOURCE_DIR_${upper_name} to the unpacked pool/main/${path}.")
  endif()
  string(REGEX REPLACE "/$" "" mirror "${HVD_DEBIAN_MIRROR}")
  # SOURCE_SUBDIR names no directory, so that the library's own CMake project is not added.
  FetchContent_Declare(${name} URL "${mirror}/pool/main/${path}" URL_HASH SHA256=${sha256} SOURCE_SUBDIR none
                       ${ARGN})
  FetchContent_MakeAvailable(${name})
endmacro()

# hvd_static_library(NAME ROOT INCLUDE_DIR SOURCES...), with paths from ROOT.
function(hvd_static_library name root include_dir)
  list(TRANSFORM ARGN PREPEND "${root}/" OUTPUT_VARIABLE sources)
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} SYSTEM PUBLIC "${root}/${include_dir}")
  target_compile_options(${name} PRIVATE -w)
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

hvd_fetch_source(fmt f/fmtlib/fmtlib_9.1.0+ds1.orig.tar.gz
  84ce1c2d0be3a9863935137969dcec6970125caac032f82474640bfc81463583)
hvd_static_library(hvd_fmt "${fmt_SOURCE_DIR}" include src/format.cc)

hvd_fetch_source(highway h/highway/highway_1.0.3.orig.tar.gz
  566fc77315878473d9a6bd815f7de78c73734acdcb745c3dde8579560ac5440e)
hvd_static_library(hvd_highway "${highway_SOURCE_DIR}" . hwy/per_target.cc hwy/targets.cc)
set_target_properties(hvd_highway PROPERTIES UNITY_BUILD OFF)

hvd_fetch_source(gloo g/gloo/gloo_0.0~git20231202.5354032.orig.tar.xz
  66d6fadb7b07cfcff08f74ae2acfab504e780d6b7536ee74d2011718cda25030)
# Gloo's thread spins while it cannot lock a connection. If it has taken the core from the lock's holder, that lasts for its
# whole time slice, and makes a small allreduce ten times slower. This copy of the file yields instead.
file(READ "${gloo_SOURCE_DIR}/gloo/transport/tcp/pair.cc" gloo_pair)
string(REPLACE "std::try_to_lock);\n  if (!lock) {" "std::try_to_lock);\n  if (!lock) {\n    std::this_thread::yield();"
  gloo_pair "${gloo_pair}")
file(WRITE "${gloo_BINARY_DIR}/pair.new" "#include <thread>\n${gloo_pair}")
file(COPY_FILE "${gloo_BINARY_DIR}/pair.new" "${gloo_BINARY_DIR}/pair.cc" ONLY_IF_DIFFERENT)
file(GLOB gloo_transport RELATIVE "${gloo_SOURCE_DIR}/gloo"
  "${gloo_SOURCE_DIR}/gloo/transport/*.cc" "${gloo_SOURCE_DIR}/gloo/transport/tcp/*.cc")
list(REMOVE_ITEM gloo_transport transport/tcp/pair.cc)
hvd_static_library(hvd_gloo "${gloo_SOURCE_DIR}/gloo" .. ${gloo_transport}
  allgatherv.cc allreduce.cc alltoallv.cc broadcast.cc context.cc types.cc
  common/linux.cc common/logging.cc common/utils.cc rendezvous/context.cc rendezvous/store.cc)
target_sources(hvd_gloo PRIVATE "${gloo_BINARY_DIR}/pair.cc")
block()
  set(GLOO_VERSION_MAJOR 0)
  set(GLOO_VERSION_MINOR 5)
  set(GLOO_VERSION_PATCH 0)
  set(GLOO_HAVE_TRANSPORT_TCP ON)
  configure_file("${gloo_SOURCE_DIR}/gloo/config.h.in" "${gloo_BINARY_DIR}/gloo/config.h")
endblock()
target_include_directories(hvd_gloo SYSTEM PUBLIC "${gloo_BINARY_DIR}")
# Its headers rely on includes that GCC's library no longer makes.
target_compile_options(hvd_gloo PUBLIC "SHELL:-include array" "SHELL:-include cstdint")
target_link_libraries(hvd_gloo PUBLIC Threads::Threads)
set_target_properties(hvd_gloo PROPERTIES CXX_STANDARD 17 UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# These two declare a read and a write that would hide the system's from the other files.
set_source_files_properties("${gloo_SOURCE_DIR}/gloo/transport/tcp/device.cc"
  "${gloo_SOURCE_DIR}/gloo/transport/tcp/listener.cc" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
