#include "launcher/agent/job_folders.hpp"

#include <cstdlib>
#include <filesystem>

#include "common/environment.hpp"
#include "common/files.hpp"

namespace hvdrun {
namespace {

/// Empty if it cannot be made.
std::string make_private_folder(const std::string& parent) {
  std::string path = parent + "/hvdrun-XXXXXX";
  return parent.starts_with('/') && ::mkdtemp(path.data()) != nullptr ? path : "";
}

}  // namespace

JobFolders::JobFolders() {
  // A Unix socket's whole path must fit in 108 bytes.
  constexpr std::size_t kLongestParent = 60;
  const std::string preferred = lookup(read_environment(), "TMPDIR").value_or("");
  if (preferred.size() <= kLongestParent) temporary_ = make_private_folder(preferred);
  for (const char* parent : {"/tmp", "/var/tmp", "/dev/shm"}) {
    if (temporary_.empty()) temporary_ = make_private_folder(parent);
  }
  if (temporary_.empty()) throw_errno("cannot create a folder in $TMPDIR, /tmp, /var/tmp or /dev/shm");
  shared_memory_ = make_private_folder("/dev/shm");
  if (shared_memory_.empty()) shared_memory_ = temporary_;
}

void JobFolders::remove() const {
  std::error_code ignored;
  std::filesystem::remove_all(temporary_, ignored);
  std::filesystem::remove_all(shared_memory_, ignored);
}

}  // namespace hvdrun
