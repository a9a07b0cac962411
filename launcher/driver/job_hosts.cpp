#include "launcher/driver/job_hosts.hpp"

#include <fmt/core.h>

#include <csignal>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/hosts/allocation.hpp"
#include "launcher/hosts/text_file.hpp"
#include "launcher/os/child_reaper.hpp"
#include "launcher/os/fd_streams.hpp"
#include "launcher/os/system.hpp"
#include "launcher/usage_error.hpp"

namespace hvdrun {
namespace {

/// The user's own shell command, run as horovodrun runs it.
std::string discovery_output(const Settings& settings, const Environment& inherited) {
  const auto refuse = [&](const std::string& problem) {
    throw UsageError(fmt::format("--host-discovery-script {} {}", quote(settings.discovery_script), problem));
  };
  EventLoop loop;
  ChildReaper reaper(loop);
  Pipe pipe;
  std::string output;
  const auto collect = [&](std::string_view bytes) {
    if (output.append(bytes).size() > kMaxHostFileBytes)
      refuse(fmt::format("printed over {} MiB", kMaxHostFileBytes >> 20));
  };
  FdReader reader(loop, std::move(pipe.read), collect, [] {});
  const SpawnRequest request{.command = {"/bin/sh", "-c", settings.discovery_script},
                             .environment = inherited,
                             .output = pipe.write.get(),
                             .errors = STDERR_FILENO,
                             .parent_death_signal = SIGTERM};
  const SignalWatch signals(loop, stop_signals(), [](int number) { throw StoppedBySignal{number}; });
  const ChildProcess script(reaper, request, [&](ExitStatus status) {
    if (status.code != 0 || status.signal != 0) refuse(status.describe());
    reader.drain();
    loop.stop();
  });
  Timer limit(loop);
  limit.after(to_clock_duration(settings.start_timeout),
              [&] { refuse(fmt::format("did not finish within {} s (--start-timeout)", settings.start_timeout)); });
  loop.run();
  return output;
}

}  // namespace

HostList find_job_hosts(const Settings& settings, const Environment& inherited) {
  HostListRules rules{.default_slots = settings.slots_per_host, .default_port = settings.login.port};
  if (!settings.hosts.empty()) return parse_host_list(settings.hosts, "-H", rules);
  if (!settings.hostfile.empty()) return read_hostfile(settings.hostfile, rules);
  if (!settings.discovery_script.empty()) {
    rules.repeats_add_up = false;
    HostListBuilder builder("the discovery script", rules);
    builder.add_text(normalise_text(discovery_output(settings, inherited)), "the discovery script's output", true);
    HostList list = std::move(builder).finish();
    list.warnings.emplace_back("--host-discovery-script is run once: later changes of the hosts do not act yet");
    return list;
  }
  if (auto allocation = read_allocation(inherited, rules)) return std::move(*allocation);
  if (!settings.ranks && settings.mode != Mode::check_hosts) {
    throw UsageError("how many ranks? Give -np N, or hosts with slots: -H host1:4,host2:4 or --hostfile FILE");
  }
  if (settings.ranks > kMaxSlotsPerHost) {
    throw UsageError(fmt::format("-np is more than the limit of {} ranks on one host", kMaxSlotsPerHost));
  }
  return {.origin = "this machine", .hosts = {{.name = "localhost", .slots = settings.ranks.value_or(1)}}};
}

}  // namespace hvdrun
