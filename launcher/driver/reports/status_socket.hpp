// How `hvdrun --status` reaches a running job: it connects, and is sent one JSON document.
//
// The job's socket has no name in any directory. The driver keeps the removed file open, and a client connects through
// /proc/PID/fd, which the kernel opens only to the same user. So nothing is left behind, even by SIGKILL.
#pragma once

#include <list>
#include <map>
#include <optional>
#include <string>

#include "launcher/os/fd_streams.hpp"

namespace hvdrun {

class StatusServer : NonMovable {
 public:
  /// `on_asked` is called for each client. Throws std::system_error.
  StatusServer(EventLoop& loop, Callback on_asked);

  /// To all clients that wait.
  void answer(std::string document);

 private:
  void accept();

  EventLoop& loop_;
  Callback on_asked_;
  UniqueFd listener_;
  UniqueFd removed_file_;
  std::optional<FdWatch> watch_;
  Mailbox mailbox_;
  Timer pause_;
  std::vector<UniqueFd> waiting_;
  std::list<FdWriter> answering_;
};

/// This user's jobs on this machine: by the driver's pid, the path to connect to.
std::map<int, std::string> find_status_sockets();

}  // namespace hvdrun
