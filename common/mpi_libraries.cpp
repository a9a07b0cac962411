#include "common/mpi_libraries.hpp"

#include <dlfcn.h>

#include <vector>

#include "common/text.hpp"

namespace hvd::common {
namespace {

std::string find_library(const char* soname, const Environment& environment,
                         const std::filesystem::path& own_directory) {
  const std::string libraries = lookup(environment, "LD_LIBRARY_PATH").value_or("");
  const std::string programs = lookup(environment, "PATH").value_or("");
  std::vector<std::filesystem::path> directories;
  for (const std::string_view directory : split(libraries, ':')) directories.emplace_back(directory);
  directories.push_back(own_directory);
  for (const std::string_view directory : split(programs, ':')) {
    directories.push_back(std::filesystem::path(directory) / "../lib");
  }
  for (const std::filesystem::path& directory : directories) {
    if (directory.is_absolute() && ::access((directory / soname).c_str(), F_OK) == 0) return directory / soname;
  }
  return soname;
}

}  // namespace

std::string load_mpi_library(const char* soname, const Environment& environment,
                             const std::filesystem::path& own_directory) {
  constexpr int kMode = RTLD_LAZY | RTLD_GLOBAL | RTLD_NODELETE;
  if (::dlopen(soname, kMode | RTLD_NOLOAD) != nullptr) return "";
  return ::dlopen(find_library(soname, environment, own_directory).c_str(), kMode) != nullptr ? "" : ::dlerror();
}

}  // namespace hvd::common
