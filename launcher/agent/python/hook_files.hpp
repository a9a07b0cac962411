#pragma once

#include <string>
#include <string_view>

#include "common/environment.hpp"
#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// The Python hook, which the agent carries as a zip archive, in the job's private directory.
class HookFiles {
 public:
  static constexpr std::string_view kArchiveName = "/hvdrun-hook.zip";
  static constexpr std::string_view kSocketName = "/hook.socket";

  /// Writes the archive. If that fails, as on a full disk, the workers run without the hook.
  explicit HookFiles(const std::string& directory);

  /// Puts the archive first on PYTHONPATH, in place of that of a job in which this hvdrun runs.
  void add_variables(Environment& environment) const;

 private:
  std::string archive_;  ///< Empty if there is none.
};

}  // namespace hvdrun
