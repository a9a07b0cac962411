// The plug-ins name no MPI library as a dependency, so that one build works with whichever Open MPI a host has. The
// library is loaded first, from here.
#pragma once

#include <filesystem>
#include <string>

#include "common/environment.hpp"

namespace hvd::common {

inline constexpr const char* kOpenMpiLibrary = "libmpi.so.40";
inline constexpr const char* kPmixLibrary = "libpmix.so.2";

/// Makes a library's symbols global, for good. Takes the copy that is already loaded, or else the first in
/// LD_LIBRARY_PATH, in `own_directory`, beside a directory of the PATH, or in the system's directories. Returns the
/// loader's message if that fails, and otherwise nothing.
std::string load_mpi_library(const char* soname, const Environment& environment,
                             const std::filesystem::path& own_directory);

}  // namespace hvd::common
