// The only way from the core of the runtime to a concrete backend.
#pragma once

#include "common/environment.hpp"
#include "worker_runtime/backends/backend.hpp"

namespace hvd::detail {

enum class BackendKind : std::uint8_t { solo, gloo, mpi, last = mpi };

/// Every rank can use it, given a store.
inline constexpr BackendKind kPortableBackend = BackendKind::gloo;
/// It finds its peers by itself, where a launcher or the program has set it up.
inline constexpr BackendKind kLauncherBackend = BackendKind::mpi;

std::string_view name_of(BackendKind kind);

/// The one that HOROVOD_CONTROLLER names.
std::optional<BackendKind> requested_backend(const common::Environment& variables);
bool is_launcher_backend_set_up(const common::Environment& variables);

/// Why this process lacks that backend; empty if it has it. Throws UsageError if it has had it, and has ended it.
std::string why_unavailable(BackendKind kind, const common::Environment& variables);

/// Every rank must be known to be making this call, since connecting can have a time limit.
BackendWorld open_backend(BackendKind kind, const BackendSettings& settings, Interruption& interruption);

}  // namespace hvd::detail
