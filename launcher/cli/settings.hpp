#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/environment.hpp"
#include "launcher/base/login_options.hpp"
#include "launcher/base/recovery_rules.hpp"
#include "launcher/base/slot_count.hpp"
#include "launcher/cli/command_line.hpp"
#include "launcher/cli/mpi_arguments.hpp"
#include "launcher/cli/tracing_settings.hpp"
#include "launcher/wire/messages.hpp"

namespace hvdrun {

enum class Mode : std::uint8_t { run, dry_run, check_hosts, status, stacks, attach, stop, history, report };
enum class Verbosity : std::uint8_t { errors, normal, verbose };

/// Who starts the ranks.
enum class Launcher : std::uint8_t { hvdrun, mpirun, jsrun };

struct OutputSettings {
  bool prefix = true;
  bool timestamps = false;
  bool is_detached = false;  ///< The output goes only to the job's record.
  std::string directory;
  std::vector<std::pair<int, int>> shown_ranks;  ///< Inclusive ranges; empty for all.

  bool shows(int rank) const;
};

/// How many hosts one of torchrun's flags says that the job has.
struct HostCount {
  int count = 0;
  std::string flag;
};

/// What the user asked for: flags override the config file, which overrides environment variables.
struct Settings {
  Mode mode = Mode::run;
  std::string job;  ///< The one that the mode is about, as the user has named it.
  bool measures = false;
  bool watches = false;
  bool shows_all_output = false;
  bool json = false;
  Verbosity verbosity = Verbosity::normal;

  std::optional<int> ranks;
  std::string hosts;
  std::vector<std::string> hostfiles;
  std::string discovery_script;
  int slots_per_host = 1;
  bool is_slots_per_host_given = false;
  bool has_processes_per_node = false;  ///< --nproc-per-node has set `slots_per_host` or `slot_count`.
  SlotCount slot_count = SlotCount::listed;
  std::optional<HostCount> host_count;

  LoginOptions login;
  double start_timeout = 0;
  double grace_period = 0;
  Timeouts limits;
  RecoveryRules recovery;
  std::string checkpoint_directory;
  Seconds checkpoint_interval{};
  std::vector<std::string> interfaces;
  bool use_cache = true;
  bool tcp_only = false;
  wire::Controller controller = wire::Controller::automatic;
  bool serves_mpi = true;
  wire::Binding binding = wire::Binding::none;

  Launcher launcher = Launcher::hvdrun;
  MpiArguments mpi;
  std::vector<std::string> supervision_flags;  ///< Those given that another launcher cannot carry out.

  std::vector<std::string> command;  ///< Begins with "-m" for a module.
  bool may_add_python = true;
  bool python_hook = true;
  bool standby = false;
  std::optional<std::uint64_t> sync_limit;  ///< In bytes, under --sync.
  std::vector<int> gpus;
  std::string wdir;
  Environment assigned;                     ///< By flags, the config file, -x NAME=VALUE and leading NAME=VALUE words.
  std::vector<std::string> forced_names;    ///< -x NAME
  std::vector<std::string> excluded_globs;  ///< --exclude-env

  std::optional<int> stdin_rank;
  OutputSettings output;
  std::string events_file;
  std::string metrics_file;
  TracingSettings tracing;

  std::vector<std::string> warnings;

  /// The mode is about jobs that have been started before.
  bool looks_at_jobs() const { return mode >= Mode::status; }
};

/// Reads the config file, if there is one. Throws UsageError.
Settings resolve_settings(CommandLine line, const Environment& inherited);

}  // namespace hvdrun
