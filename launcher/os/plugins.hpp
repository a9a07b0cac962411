// The shared objects in <libdir>/hvd, which hold all that needs an MPI installation.
#pragma once

#include <filesystem>
#include <string>

#include "common/mpi_libraries.hpp"
#include "launcher/base/namespace.hpp"

namespace hvdrun {

struct Plugin {
  const char* file;
  const char* library;  ///< What it needs of the host.
};

inline constexpr Plugin kPmixPlugin{"libhvd_pmix.so", kPmixLibrary};   ///< The agent's PMIx server.
inline constexpr Plugin kMpiPlugin{"libhvd_mpi.so", kOpenMpiLibrary};  ///< libhvd's MPI backend.

/// The <libdir> of this program's install.
std::filesystem::path library_directory();

/// Loads a plug-in of this program's install for good, and returns its handle for dlsym(). `environment` is the
/// workers'. Throws std::runtime_error with the loader's message, which names the missing library.
void* load_plugin(const Plugin& plugin, const Environment& environment);

/// Why this host cannot load both plug-ins; empty if it can.
std::string check_mpi_plugins(const Environment& environment);

}  // namespace hvdrun
