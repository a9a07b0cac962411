#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "launcher/driver/agent_links.hpp"
#include "launcher/os/expiry.hpp"
#include "launcher/os/serial_thread.hpp"
#include "launcher/supervisor/actions.hpp"
#include "launcher/sync/snapshot.hpp"

namespace hvdrun {

/// The driver's side of --sync; see wire/sync.hpp.
class SyncSender : NonMovable {
 public:
  struct Listener {
    std::function<void(const std::string&)> log;
    std::function<void(const action::LogEvent&)> record;
    std::function<void(int host, const std::string& why)> failed;
  };

  /// Throws UsageError if the list of files does not fit in a message.
  SyncSender(EventLoop& loop, AgentLinks& links, StoredSnapshot snapshot, Listener listener);

  /// Call on a host's greeting, before anything else is sent to it.
  void offer(int host) { links_.send(host, offer_); }
  void on(int host, const std::string& name, const wire::SyncReport& report);
  /// The host's link has closed.
  void forget(int host);

  /// Says where the job has written files on its hosts; empty if it has not.
  std::string summary() const;

 private:
  struct Copy {
    std::string host;
    std::string directory;
    std::optional<wire::CopyClosed> written;  ///< Unless the host was lost.
  };
  class Reader;
  struct Transfer {
    std::size_t copy = 0;  ///< In `copies_`.
    std::shared_ptr<Reader> reader;
    std::uint64_t total = 0;
    std::uint64_t sent = 0;
    std::uint64_t stored = 0;
  };

  void begin_sending(int host, Transfer& transfer, const wire::FileRequest& request);
  void send_more(int host, Transfer& transfer);
  void show_progress();

  AgentLinks& links_;
  StoredSnapshot snapshot_;
  Listener listener_;
  SharedBytes offer_;
  std::unordered_map<std::string, std::uint64_t> sizes_;  ///< By hash.
  Lease lease_;
  Mailbox mailbox_;
  SerialThread thread_;
  std::map<int, Transfer> transfers_;  ///< By host.
  std::vector<Copy> copies_;
  Timer progress_timer_;
};

}  // namespace hvdrun
