#include "worker_runtime/backends/factory.hpp"

#include <dlfcn.h>

#include <filesystem>
#include <hvd/error.hpp>

#include "common/mpi_libraries.hpp"
#include "common/text.hpp"
#include "common/version.hpp"
#include "worker_runtime/backends/gloo/gloo_backend.hpp"
#include "worker_runtime/backends/library_directory.hpp"
#include "worker_runtime/backends/mpi/mpi_plugin.hpp"

namespace hvd::detail {
namespace {

struct LoadedMpi {
  const MpiPlugin* plugin = nullptr;
  std::string error;
};

LoadedMpi load_mpi() {
  const std::string error =
      common::load_mpi_library(common::kOpenMpiLibrary, common::read_environment(), kLibraryDirectory);
  if (!error.empty()) return {.error = error};
  const std::filesystem::path path = kLibraryDirectory / "hvd/libhvd_mpi.so";
  void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  const auto* plugin = static_cast<const MpiPlugin*>(library != nullptr ? ::dlsym(library, kMpiPluginSymbol) : nullptr);
  if (plugin == nullptr) return {.error = ::dlerror()};
  if (plugin->version() != common::version()) return {.error = path.string() + " is of another version than libhvd"};
  return {plugin};
}

const LoadedMpi& mpi() {
  static const LoadedMpi loaded = load_mpi();
  return loaded;
}

}  // namespace

std::string_view name_of(BackendKind kind) {
  constexpr std::array<std::string_view, 3> kNames = {"local", "Gloo", "MPI"};
  return kNames.at(static_cast<std::size_t>(kind));
}

std::optional<BackendKind> requested_backend(const common::Environment& variables) {
  const std::string name = common::lower_case(common::lookup(variables, "HOROVOD_CONTROLLER").value_or(""));
  if (name == "gloo") return BackendKind::gloo;
  return name == "mpi" ? std::optional(BackendKind::mpi) : std::nullopt;
}

bool is_launcher_backend_set_up(const common::Environment& variables) {
  if (variables.contains("PMIX_RANK") || variables.contains("OMPI_COMM_WORLD_SIZE")) return true;
  int initialized = 0;
  if (void* query = ::dlsym(RTLD_DEFAULT, "MPI_Initialized")) reinterpret_cast<int (*)(int*)>(query)(&initialized);
  return initialized != 0;
}

std::string why_unavailable(BackendKind kind, const common::Environment& variables) {
  if (kind != BackendKind::mpi) return "";
  if (!is_launcher_backend_set_up(variables)) return "there is no PMIx server for it; is libpmix installed?";
  if (mpi().plugin != nullptr) mpi().plugin->check_can_start();
  return mpi().error;
}

BackendWorld open_backend(BackendKind kind, const BackendSettings& settings, Interruption& interruption) {
  if (kind == BackendKind::mpi) return mpi().plugin->open(settings, interruption);
  if (settings.size == 1) return {.backend = make_solo_backend(), .hosts = {0}};
  return {.backend = open_gloo(settings, interruption)};
}

}  // namespace hvd::detail
