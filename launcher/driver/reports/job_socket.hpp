// How `hvdrun --status` and `--stacks` reach a running job: each connects to its socket, and is sent one JSON document.
//
// The sockets have no name in any directory. The driver keeps the removed files open, and a client connects through
// /proc/PID/fd, which the kernel opens only to the same user. So nothing is left behind, even by SIGKILL.
#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "launcher/os/fd_streams.hpp"

namespace hvdrun {

inline constexpr std::string_view kStatusSocketName = "hvdrun-status.socket";
/// The job's id follows, so that a job can be found by it without being asked.
inline constexpr std::string_view kStacksSocketPrefix = "hvdrun-stacks.";

class JobSocket : NonMovable {
 public:
  /// `on_asked` is called for each client. Throws std::system_error.
  JobSocket(EventLoop& loop, std::string_view name, Callback on_asked);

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

struct RunningJob {
  int pid = 0;
  std::string id;  ///< Empty for a job of hvdrun 0.1.
  std::string status_socket;
  std::string stacks_socket;

  std::string name() const { return id.empty() ? std::to_string(pid) : id; }
};

/// This user's jobs on this machine, by ascending pid.
std::vector<RunningJob> find_running_jobs();

}  // namespace hvdrun
