// The shared objects in <libdir>/hvd, which hold all that needs an MPI installation.
#pragma once

#include <string>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

inline constexpr const char* kPmixPlugin = "libhvd_pmix.so";  ///< The agent's PMIx server.
inline constexpr const char* kMpiPlugin = "libhvd_mpi.so";    ///< libhvd's MPI backend.

/// Loads a plug-in of this program's install for good, and returns its handle for dlsym(). Throws std::runtime_error
/// with the loader's message, which names the missing library.
void* load_plugin(const char* name);

/// Why this host cannot load both plug-ins; empty if it can.
std::string check_mpi_plugins();

}  // namespace hvdrun
