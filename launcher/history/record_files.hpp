#pragma once

#include <filesystem>
#include <string>

#include "launcher/history/output_log.hpp"

namespace hvdrun {

/// What is to be written to a record next.
struct RecordUpdate {
  std::string summary;   ///< Empty if it has not changed.
  bool is_last = false;  ///< The summary has the job's end.
  std::string events;
  std::string samples;
  std::string output;  ///< Encoded.
};

/// Writes the files of one record. Every call blocks.
class RecordFiles {
 public:
  /// Creates the record in `place`, and that too if need be. Throws std::runtime_error, and then leaves no record.
  RecordFiles(const std::filesystem::path& place, const std::string& id, const std::string& summary,
              OutputLimits limits);

  /// Writes what it can, and renews the record's lease. Returns 0 or an errno value.
  int write(const RecordUpdate& update);

 private:
  int append_lines(const char* name, const std::string& lines) const;

  std::filesystem::path path_;
  OutputLogWriter output_;
  std::string unwritten_summary_;
};

}  // namespace hvdrun
