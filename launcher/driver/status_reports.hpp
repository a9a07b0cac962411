// The two ends of --status: the document that a job sends, and the command that shows it.
#pragma once

#include <string>
#include <vector>

#include "launcher/supervisor/vocabulary.hpp"

namespace hvdrun {

/// Members are only added within a format, so any version can show any other's job.
inline constexpr int kStatusFormat = 1;

std::string status_document(const action::ShowStatus& status, const std::vector<std::string>& command, Seconds uptime);

/// A status document as a table.
std::string status_table(const std::string& document);

struct StatusAnswer {
  std::string text;
  bool found = true;  ///< If not, the text is a complaint.
};

/// The job with this id; or without one, the only job, or else a list of all.
StatusAnswer ask_for_status(const std::string& job, bool json);

}  // namespace hvdrun
