// The MPI backend is a library of its own, hvd/libhvd_mpi.so, so that libhvd loads on a host without MPI.
#pragma once

#include "worker_runtime/backends/backend.hpp"

namespace hvd::detail {

/// What the plug-in exports, under kMpiPluginSymbol.
struct MpiPlugin {
  /// First, in every version. The rest may only be used if this is libhvd's own.
  std::string_view (*version)();
  /// Throws UsageError if MPI has ended in this process.
  void (*check_can_start)();
  /// The backend is on a communicator of its own, apart from the program's.
  BackendWorld (*open)(const BackendSettings& settings, Interruption& interruption);
};

inline constexpr const char* kMpiPluginSymbol = "hvd_mpi_plugin";

}  // namespace hvd::detail
