#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// Puts a label before each line that goes to one destination. Lines end at LF, CR or CRLF.
/// An unfinished line continues without a new label, unless another source comes between; then it is ended first.
class LineLabeller {
 public:
  std::string label(int source, std::string_view label, std::string_view bytes);

  /// A line end, if the last line is unfinished.
  std::string end_line();
  /// Also after a CR, so that what follows does not overwrite a progress bar.
  std::string fresh_line();

 private:
  std::optional<int> unfinished_;
  std::optional<int> after_return_;
};

}  // namespace hvdrun
