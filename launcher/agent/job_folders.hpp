#pragma once

#include <string>

#include "common/handles.hpp"
#include "launcher/namespace.hpp"

namespace hvdrun {

/// Two private folders that hold every file of the job on this host, and go with all that is in them.
class JobFolders : Pinned {
 public:
  /// Throws std::system_error.
  JobFolders();
  ~JobFolders() { remove(); }

  const std::string& temporary() const { return temporary_; }
  /// In /dev/shm, where there is one.
  const std::string& shared_memory() const { return shared_memory_; }

  void remove() const;

 private:
  std::string temporary_;
  std::string shared_memory_;
};

}  // namespace hvdrun
