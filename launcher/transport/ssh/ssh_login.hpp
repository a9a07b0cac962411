#pragma once

#include <libssh/libssh.h>

#include <functional>
#include <string>

#include "common/handles.hpp"
#include "launcher/transport/ssh/route.hpp"

namespace hvdrun {

/// A non-blocking session with an open channel, on which nothing runs yet.
class SshConnection : NonMovable {
 public:
  explicit SshConnection(UniqueFd socket);
  ~SshConnection();

  ssh_session session() const { return session_.get(); }
  int socket() const { return socket_.get(); }
  /// sshd holds back a small packet until the last one is acknowledged, which the kernel would delay by 40 ms.
  void quick_ack() const;

  ssh_channel channel = nullptr;  ///< The session frees it.

 private:
  UniqueFd socket_;
  UniqueFd libssh_copy_;  ///< libssh closes its descriptor on an error, and the loop still watches ours.
  CHandle<ssh_session_struct, ::ssh_free> session_;
};

/// Has OpenSSL load its algorithms, which takes milliseconds of the first login unless it is done while `ssh -G` runs.
void preload_crypto();

/// On a connected socket: checks the host key and authenticates with keys and ssh-agent, never a prompt. The route must
/// have a plan for libssh. Throws LoginError, also once `cancel_fd` reports its end.
/// Runs on a thread of its own, since libssh blocks on ssh-agent and on files even in non-blocking mode.
std::shared_ptr<SshConnection> ssh_login(const Route& route, UniqueFd socket, int cancel_fd,
                                         const std::function<void(std::string)>& awaiting);

}  // namespace hvdrun
