#include "launcher/driver/output/earlier_logs.hpp"

#include <filesystem>

#include "common/earlier_files.hpp"

namespace hvdrun {

void keep_earlier_logs(const std::string& directory) {
  std::vector<std::string> paths;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(directory, missing)) {
    const std::filesystem::path& path = entry.path();
    if (!path.filename().string().starts_with("rank.")) continue;
    if (path.extension() == ".stdout" || path.extension() == ".stderr") paths.push_back(path);
    paths.push_back(path / "stdout");
    paths.push_back(path / "stderr");
  }
  keep_earlier_files(paths);
}

}  // namespace hvdrun
