#include "launcher/os/plugins.hpp"

#include <dlfcn.h>

#include <filesystem>
#include <stdexcept>

#include "launcher/os/system.hpp"

namespace hvdrun {

void* load_plugin(const char* name) {
  const std::filesystem::path bin = program_directory();
  const std::filesystem::path in_build_tree = bin / "../lib/hvd" / name;
  const std::filesystem::path installed = bin / HVD_BIN_TO_LIB / "hvd" / name;
  std::error_code ignored;
  const std::filesystem::path& path = std::filesystem::exists(in_build_tree, ignored) ? in_build_tree : installed;
  // Global, because PMIx and Open MPI load components that expect their libraries' symbols.
  void* handle = ::dlopen(path.lexically_normal().c_str(), RTLD_LAZY | RTLD_GLOBAL);
  if (handle == nullptr) throw std::runtime_error(::dlerror());  // NOLINT(concurrency-mt-unsafe): it is in glibc.
  return handle;
}

std::string check_mpi_plugins() try {
  load_plugin(kPmixPlugin);
  load_plugin(kMpiPlugin);
  return "";
} catch (const std::runtime_error& error) {
  return error.what();
}

}  // namespace hvdrun
