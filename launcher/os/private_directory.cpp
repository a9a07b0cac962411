#include "launcher/os/private_directory.hpp"

#include <cstdlib>
#include <filesystem>

#include "common/environment.hpp"
#include "common/files.hpp"
#include "common/text.hpp"

namespace hvdrun {

PrivateDirectory::PrivateDirectory(const std::vector<std::string>& parents) {
  for (const std::string& parent : parents) {
    path_ = parent + "/hvdrun-XXXXXX";
    if (::mkdtemp(path_.data()) != nullptr) return;
  }
  throw_errno("cannot create a directory in any of " + join(parents, ", "));
}

void PrivateDirectory::remove() const {
  // This way needs no descriptor.
  if (::rmdir(path_.c_str()) == 0) return;
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::vector<std::string> temporary_parents() {
  // A Unix socket's whole path must fit in 108 bytes.
  constexpr std::size_t kMaxParentBytes = 60;
  std::vector<std::string> parents = {"/tmp", "/var/tmp", "/dev/shm"};
  const std::string preferred = lookup(read_environment(), "TMPDIR").value_or("");
  if (preferred.starts_with('/') && preferred.size() <= kMaxParentBytes) parents.insert(parents.begin(), preferred);
  return parents;
}

}  // namespace hvdrun
