#pragma once

#include <string>
#include <string_view>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// Stdout, for a view that is drawn again and again. It changes none of the terminal's modes, so any signal may end the
/// process. Where stdout is no terminal, the views follow each other.
class Screen {
 public:
  /// These two say how many a view may have now.
  static int lines();
  static int columns();
  /// The bytes that show this view in place of the last.
  std::string redraw(std::string_view view);

 private:
  bool has_drawn_ = false;
};

}  // namespace hvdrun
