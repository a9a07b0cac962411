#pragma once

#include <string>
#include <vector>

#include "common/handles.hpp"
#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// A new directory with a random name, which only this user can enter, and which goes with all that is in it.
class PrivateDirectory : NonMovable {
 public:
  /// In the first of `parents` that allows it. Throws std::system_error.
  explicit PrivateDirectory(const std::vector<std::string>& parents);
  ~PrivateDirectory() { remove(); }

  const std::string& path() const { return path_; }
  void remove() const;

 private:
  std::string path_;
};

/// $TMPDIR and the usual places, where a Unix socket's path would fit.
std::vector<std::string> temporary_parents();

}  // namespace hvdrun
