// Reads the stacks that the Python hook and Python's faulthandler write.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace hvdrun {

struct PythonStack {
  /// "main (train.py:88)", innermost first. Of a run of frames in libraries, only the two ends are there.
  std::vector<std::string> frames;
  std::string activity;  ///< These two are those of wire::PythonPosition.
  std::string location;
};

/// Of the last thread in `text`, which is the main one. Paths lose `directory`, or the library's prefix, since those
/// can differ between hosts.
PythonStack parse_python_stack(std::string_view text, std::string_view directory);

}  // namespace hvdrun
