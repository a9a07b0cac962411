#pragma once

#include <string>

#include "launcher/os/private_directory.hpp"

namespace hvdrun {

/// Two private directories that hold every file of the job on this host. Making them throws std::system_error.
class JobDirectories : NonMovable {
 public:
  const std::string& temporary() const { return temporary_.path(); }
  /// In /dev/shm, where there is one.
  const std::string& shared_memory() const { return shared_memory_.path(); }

  void remove() const {
    shared_memory_.remove();
    temporary_.remove();
  }

 private:
  PrivateDirectory temporary_{temporary_parents()};
  PrivateDirectory shared_memory_{{"/dev/shm", temporary_.path()}};
};

}  // namespace hvdrun
