#include "launcher/os/plugins.hpp"

#include <dlfcn.h>

#include <filesystem>
#include <stdexcept>

#include "launcher/os/system.hpp"

namespace hvdrun {

std::filesystem::path library_directory() {
  const std::filesystem::path bin = program_directory();
  // The build tree and a copy in a host's cache have lib, whatever an install has.
  std::error_code ignored;
  if (std::filesystem::exists(bin / "../lib/hvd", ignored)) return (bin / "../lib").lexically_normal();
  return (bin / HVD_BIN_TO_LIB).lexically_normal();
}

void* load_plugin(const Plugin& plugin, const Environment& environment) {
  const std::filesystem::path directory = library_directory();
  const std::string error = load_mpi_library(plugin.library, environment, directory);
  if (!error.empty()) throw std::runtime_error(error);
  void* handle = ::dlopen((directory / "hvd" / plugin.file).c_str(), RTLD_NOW);
  if (handle == nullptr) throw std::runtime_error(::dlerror());
  return handle;
}

std::string check_mpi_plugins(const Environment& environment) try {
  load_plugin(kPmixPlugin, environment);
  load_plugin(kMpiPlugin, environment);
  return "";
} catch (const std::runtime_error& error) {
  return error.what();
}

}  // namespace hvdrun
