// --host-discovery-script: the user's own shell command, run as horovodrun runs it.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "launcher/cli/settings.hpp"
#include "launcher/hosts/host_list.hpp"
#include "launcher/os/child_reaper.hpp"
#include "launcher/os/fd_streams.hpp"

namespace hvdrun {

/// Thrown when hvdrun is told to stop while the discovery script runs.
struct StoppedBySignal {
  int number;
};

/// The first run, which blocks. The list may be empty. Throws UsageError, or StoppedBySignal.
HostList discover_hosts(const Settings& settings, const Environment& inherited);

class DiscoveryRun;

/// The later runs, a second apart. One that fails, hangs or prints garbage changes nothing.
class Discovery : NonMovable {
 public:
  struct Listener {
    std::function<void(std::vector<Host>)> listed;   ///< When the list has changed.
    std::function<void(const std::string&)> failed;  ///< Once for each run of equal failures.
  };

  /// The settings must outlive it. `known` is the first run's list.
  Discovery(EventLoop& loop, ChildReaper& reaper, const Settings& settings, std::vector<Host> known, Listener listener);
  ~Discovery();

 private:
  void run();
  void on_output(std::string output);
  void report_problem(const std::string& problem);
  void schedule_run();

  EventLoop& loop_;
  ChildReaper& reaper_;
  const Settings& settings_;
  std::vector<Host> known_;
  Listener listener_;
  Mailbox mailbox_;
  Timer timer_;
  std::unique_ptr<DiscoveryRun> run_;
  std::optional<std::string> last_output_;
  std::string last_problem_;
};

}  // namespace hvdrun
