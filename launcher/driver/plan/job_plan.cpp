#include "launcher/driver/plan/job_plan.hpp"

#include <fmt/core.h>
#include <fnmatch.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <filesystem>
#include <random>
#include <tuple>

#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/driver/output/credits.hpp"
#include "launcher/hosts/allocation.hpp"
#include "launcher/os/python.hpp"
#include "launcher/os/resource_limits.hpp"
#include "launcher/os/system.hpp"
#include "launcher/transport/agent_command.hpp"

namespace hvdrun {
namespace {

/// These describe the driver's machine or login, so they are not forwarded. Each worker gets its own host's.
constexpr std::string_view kHostSpecificVariables =
    "*_VISIBLE_DEVICES* GPU_DEVICE_ORDINAL SSH_* HOSTNAME HOST DISPLAY WAYLAND_DISPLAY XAUTHORITY KRB5CCNAME OLDPWD "
    "BASH_FUNC_* XDG_RUNTIME_DIR XDG_SESSION_* DBUS_SESSION_* SLURMD_* SLURM_*_ON_NODE SLURM_JOB_GPUS "
    "SLURM_TOPOLOGY_* _ _HOROVOD_SECRET_KEY";

void select_environment(const Settings& settings, const Environment& inherited, wire::JobSetup& setup) {
  const std::vector<std::string_view> host_specific = split_words(kHostSpecificVariables);
  for (const auto& variable : inherited) {
    const auto matches = [&](std::string_view glob) {
      return ::fnmatch(std::string(glob).c_str(), variable.first.c_str(), 0) == 0;
    };
    if (std::ranges::any_of(settings.excluded_globs, matches)) {
      setup.excluded.push_back(variable.first);
    } else if (std::ranges::none_of(host_specific, matches)) {
      setup.forwarded.insert(variable);
    }
  }
  for (const std::string& name : settings.forced_names) setup.assigned[name] = inherited.at(name);
  overlay(setup.assigned, settings.assigned);
}

/// A host's window never falls below this, so hosts that may join later are counted from the start.
std::uint32_t output_window(const JobPlan& plan) {
  constexpr int kMaxExpectedHosts = 64;
  const RecoveryRules& rules = plan.recovery;
  const int expected = rules.has_discovery ? std::min(rules.max_ranks, kMaxExpectedHosts) : 1;
  return window_per_host(std::max({expected, plan.placement.host_count(), static_cast<int>(plan.listed.size())}));
}

/// A path that begins with ~ is left for the host to complete.
std::string absolute_directory(const std::string& directory) {
  if (directory.starts_with('/') || directory == "~" || directory.starts_with("~/")) return directory;
  std::error_code problem;
  const std::filesystem::path here = std::filesystem::current_path(problem);
  if (problem)
    throw UsageError(fmt::format("the current directory is gone ({}); change to another", problem.message()));
  return directory.empty() ? here : here / directory;
}

std::vector<std::pair<std::string, int>> named_ranks(const Settings& settings) {
  std::vector<std::pair<std::string, int>> ranks;
  if (settings.stdin_rank) ranks.emplace_back("--stdin", *settings.stdin_rank);
  for (const auto& range : settings.output.shown_ranks) ranks.emplace_back("--output-ranks", range.first);
  return ranks;
}

void describe_terminal(const OutputSettings& output, int ranks, wire::JobSetup& setup) {
  // The stdout of --detach is for the id. Without a pty, C's stdio would hold back a rank's lines until it exits.
  const int screen = output.is_detached ? STDERR_FILENO : STDOUT_FILENO;
  setup.stdout_is_terminal = ::isatty(screen) != 0;
  setup.stderr_is_terminal = ::isatty(STDERR_FILENO) != 0;
  winsize size{};
  if (::ioctl(screen, TIOCGWINSZ, &size) != 0) return;
  // A progress bar as wide as the worker's terminal must fit behind the prefix.
  constexpr int kTimestampWidth = 24;
  const int prefix = (output.prefix ? static_cast<int>(fmt::formatted_size("[{}]<stdout>:", ranks - 1)) : 0) +
                     (output.timestamps ? kTimestampWidth : 0);
  setup.terminal_rows = size.ws_row;
  setup.terminal_columns = static_cast<std::uint16_t>(std::max(size.ws_col - prefix, 0));
}

/// The ranks that the placement has; nothing for all slots. Throws UsageError if the hosts will never be enough.
std::optional<int> ranks_to_place(const Settings& settings, const HostList& hosts, const RecoveryRules& rules) {
  std::int64_t slots = 0;
  for (const Host& host : hosts.hosts) slots += host.slots;
  const bool may_get_more = rules.has_discovery || hosts.has_uncounted_slots();
  // A check covers every host, but still refuses more ranks than there are slots.
  if (!may_get_more) std::ignore = Placement(hosts, settings.ranks);
  if (settings.mode == Mode::check_hosts || (!rules.is_elastic && !settings.ranks)) return std::nullopt;
  if (!rules.is_elastic) return static_cast<int>(std::min<std::int64_t>(slots, *settings.ranks));
  const auto usable = static_cast<int>(std::min<std::int64_t>(slots, rules.max_ranks));
  if (!may_get_more && usable < rules.min_ranks) {
    throw UsageError(fmt::format("--min-np asks for {} ranks, but {} has only {}. Lower it, or add hosts or slots",
                                 rules.min_ranks, hosts.origin, counted(usable, "slot")));
  }
  return usable;
}

/// Adds slots round-robin until there is one for each rank.
void oversubscribe(HostList& list, int ranks) {
  std::int64_t missing = ranks;
  for (const Host& host : list.hosts) missing -= host.slots;
  for (std::int64_t index = 0, count = std::ssize(list.hosts); missing > 0 && index < count; ++index) {
    int& slots = list.hosts[index].slots;
    slots = static_cast<int>(std::min<std::int64_t>(slots + (missing + count - 1 - index) / count, kMaxSlotsPerHost));
  }
}

}  // namespace

LoginOptions job_login(const Settings& settings, const wire::JobSetup& setup, const Environment& inherited) {
  LoginOptions login = settings.login;
  if (lookup(inherited, "SLURM_JOB_ID") && is_on_path("srun", setup.forwarded)) {
    login.srun_nodes = slurm_nodes(inherited);
    login.srun_environment = setup.forwarded;
  }
  return login;
}

void make_directories_absolute(std::vector<Host>& hosts) {
  for (Host& host : hosts) {
    if (!host.wdir.empty()) host.wdir = absolute_directory(host.wdir);
  }
}

JobPlan make_job_plan(const Settings& settings, HostList hosts, const Environment& inherited) {
  const bool check_only = settings.mode == Mode::check_hosts;
  if (check_only && hosts.hosts.empty()) throw UsageError(hosts.origin + " lists no host to check");
  make_directories_absolute(hosts.hosts);
  if (settings.mpi.oversubscribes && settings.ranks && !hosts.has_uncounted_slots())
    oversubscribe(hosts, *settings.ranks);
  RecoveryRules recovery = check_only || settings.launcher != Launcher::hvdrun ? RecoveryRules{} : settings.recovery;
  const std::optional<int> ranks = ranks_to_place(settings, hosts, recovery);
  const bool counts_slots =
      hosts.has_uncounted_slots() || (recovery.has_discovery && settings.slot_count != SlotCount::listed);
  const bool needs_whole_list = recovery.is_elastic || settings.launcher == Launcher::mpirun;
  std::vector<Host> listed = needs_whole_list ? hosts.hosts : std::vector<Host>();
  Placement placement(std::move(hosts), ranks);
  if (!recovery.is_elastic) recovery.slot_wait_timeout = Seconds(settings.start_timeout);
  const std::optional<RecoveryRules> unsized_recovery = counts_slots ? std::optional(recovery) : std::nullopt;
  recovery.size_for(placement.rank_count());
  JobPlan plan{.placement = std::move(placement),
               .listed = std::move(listed),
               .directory = absolute_directory(settings.wdir),
               .gpus = settings.gpus,
               .ssh_port = settings.login.port,
               .stdin_rank = settings.stdin_rank,
               .start_timeout = Seconds(settings.start_timeout),
               .limits = settings.limits,
               .recovery = recovery,
               .unsized_recovery = unsized_recovery,
               .named_ranks = named_ranks(settings),
               .check_only = check_only,
               .interfaces = settings.interfaces,
               .seed = std::random_device{}()};
  plan.max_logins = std::min<std::size_t>(plan.max_logins, settings.mpi.max_concurrent_logins.value_or(kMaxRanks));
  plan.limits.host_count = plan.placement.host_count();
  const bool is_size_known = !counts_slots || recovery.is_elastic || settings.ranks;
  const std::string missing_rank = plan.missing_rank(is_size_known ? recovery.max_ranks : kMaxRanks);
  if (!missing_rank.empty()) throw UsageError(missing_rank);

  wire::JobSetup& setup = plan.setup;
  setup.job_id = random_token(12);
  setup.command = settings.command;
  if (settings.may_add_python && (check_only || names_python_code(settings.command)))
    setup.python = preferred_python(inherited);
  select_environment(settings, inherited, setup);
  setup.driver_user = current_account().name;
  setup.process_limits = read_process_limits();
  setup.controller = check_only ? wire::Controller::gloo : settings.controller;
  setup.serves_mpi = !check_only && settings.serves_mpi;
  setup.check_only = check_only;
  setup.measures = settings.measures;
  setup.binding = settings.binding;
  setup.tcp_only = settings.tcp_only;
  setup.grace_seconds = settings.grace_period;
  setup.output_window = output_window(plan);
  setup.keepalive_seconds = plan.limits.keepalive().count();
  setup.driver_timeout = plan.limits.host.count();
  setup.step_timeouts = {plan.limits.step_timeouts_without_libhvd, plan.limits.is_later_step_given};
  setup.syncs = settings.sync_limit.has_value();
  setup.python_hook = settings.python_hook;
  describe_terminal(settings.output, plan.placement.rank_count(), setup);
  setup.can_recover = recovery.can_recover();
  setup.is_elastic = recovery.is_elastic;
  setup.tracing = settings.tracing.wanted;
  setup.has_checkpoints = !check_only && !settings.checkpoint_directory.empty();
  setup.standby = settings.standby && recovery.can_recover();
  setup.max_restarts = recovery.max_restarts;
  const bool may_span_hosts = plan.placement.host_count() > 1 || plan.listed.size() > 1 || recovery.has_discovery;
  if (may_span_hosts) setup.probe_secret = random_token(32);
  plan.trial_command = [login = job_login(settings, setup, inherited)](const Host& host,
                                                                       const std::string& remote_command) {
    return trial_command(login, host, remote_command);
  };
  return plan;
}

}  // namespace hvdrun
