#pragma once

#include <string>

#include "launcher/os/private_folder.hpp"

namespace hvdrun {

/// Two private folders that hold every file of the job on this host. Making them throws std::system_error.
class JobFolders : Pinned {
 public:
  const std::string& temporary() const { return temporary_.path(); }
  /// In /dev/shm, where there is one.
  const std::string& shared_memory() const { return shared_memory_.path(); }

  void remove() const {
    shared_memory_.remove();
    temporary_.remove();
  }

 private:
  PrivateFolder temporary_{temporary_parents()};
  PrivateFolder shared_memory_{{"/dev/shm", temporary_.path()}};
};

}  // namespace hvdrun
