#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <string>

namespace hvd::common {

class UnixAddress {
 public:
  /// A path of more than 107 bytes is cut short.
  explicit UnixAddress(const std::string& path) {
    address_.sun_family = AF_UNIX;
    path.copy(address_.sun_path, sizeof address_.sun_path - 1);
  }

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
  static socklen_t size() { return sizeof(sockaddr_un); }

 private:
  sockaddr_un address_{};
};

}  // namespace hvd::common
