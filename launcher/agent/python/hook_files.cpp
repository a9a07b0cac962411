#include "launcher/agent/python/hook_files.hpp"

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/base/embedded_file.hpp"

HVD_EMBED_FILE(python_hook, HVD_HOOK_ARCHIVE)

namespace hvdrun {

HookFiles::HookFiles(const std::string& directory) : archive_(directory + std::string(kArchiveName)) {
  // PYTHONPATH has no way to quote a colon.
  if (archive_.find(':') != std::string::npos || replace_file(archive_, python_hook()) != 0) archive_.clear();
}

void HookFiles::add_variables(Environment& environment) const {
  if (archive_.empty()) return;
  std::string& variable = environment["PYTHONPATH"];
  std::string path = archive_;
  for (const std::string_view entry : split(variable, ':')) {
    if (!entry.ends_with(kArchiveName)) path.append(":").append(entry);
  }
  variable = path;
}

}  // namespace hvdrun
