#pragma once

#include <string>
#include <vector>

#include "common/handles.hpp"
#include "launcher/namespace.hpp"

namespace hvdrun {

/// A new folder with a random name, which only this user can enter, and which goes with all that is in it.
class PrivateFolder : Pinned {
 public:
  /// In the first of `parents` that allows it. Throws std::system_error.
  explicit PrivateFolder(const std::vector<std::string>& parents);
  ~PrivateFolder() { remove(); }

  const std::string& path() const { return path_; }
  void remove() const;

 private:
  std::string path_;
};

/// $TMPDIR and the usual places, where a Unix socket's path would fit.
std::vector<std::string> temporary_parents();

}  // namespace hvdrun
