// hvdrun --status.
#pragma once

#include <string>

namespace hvdrun {

/// A status document as a table.
std::string status_table(const std::string& document);

struct StatusAnswer {
  std::string text;
  bool found = true;  ///< If not, the text is an error message.
};

/// The job with this id; or without one, the only job, or else a list of all.
StatusAnswer ask_for_status(const std::string& job, bool json);

}  // namespace hvdrun
