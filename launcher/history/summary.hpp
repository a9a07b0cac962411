// job.json: the part of a job's record that lists of jobs need.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/history/process_identity.hpp"

namespace hvdrun {

/// Of the whole record. Members, events and files are only added within a format.
inline constexpr int kRecordFormat = 1;

/// How often each host was to blame, by its name and then by the reason.
using BlameCounts = std::map<std::string, std::map<std::string, int>>;

/// Times are Unix seconds.
struct Summary {
  struct End {
    double time = 0;
    int status = 0;
    std::string report;
    bool was_stopped = false;  ///< By a signal to hvdrun.
  };

  std::string id;
  std::string version;
  std::vector<std::string> command;
  std::string directory;
  std::string machine;  ///< Where its hvdrun runs.
  ProcessIdentity process;
  double started = 0;
  bool is_detached = false;
  std::string launcher;            ///< "mpirun" or "jsrun", if the job was handed to one.
  std::vector<std::string> hosts;  ///< All that it has used or tried to use.
  int ranks = 0;                   ///< Of its latest generation.
  BlameCounts blame;
  std::optional<End> end;
};

std::string to_text(const Summary& summary);
/// Throws std::runtime_error.
Summary parse_summary(std::string_view text);

}  // namespace hvdrun
