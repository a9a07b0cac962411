#include "launcher/cli/settings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cerrno>

#include "common/files.hpp"
#include "common/ip_address.hpp"
#include "common/shell_words.hpp"
#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/cli/config_file.hpp"
#include "launcher/cli/launcher_settings.hpp"
#include "launcher/cli/limit_settings.hpp"
#include "launcher/cli/mode_settings.hpp"
#include "launcher/cli/recovery_settings.hpp"
#include "launcher/cli/torchrun_flags.hpp"

namespace hvdrun {
namespace {

/// Kubeflow's MPI operator names this script in place of ssh.
constexpr std::string_view kKubeflowRsh = "/etc/mpi/kubexec.sh";

/// The enum's values are in the order of the option's choices.
template <class Enum>
Enum chosen(const OptionValues& values, std::string_view name) {
  const auto choices = split(option_named(name).value_name, '|');
  return static_cast<Enum>(std::find(choices.begin(), choices.end(), values.text(name)) - choices.begin());
}

void merge_config_file(CommandLine& line, std::vector<std::string>& warnings) {
  ConfigFile config = read_config_file(line.values.text("--config-file"));
  warnings = std::move(config.warnings);
  const auto config_flag = std::find(line.order.rbegin(), line.order.rend(), &option_named("--config-file"));
  const bool controller_given = line.values.given("--mpi") || line.values.given("--gloo");
  for (const Option* option : all_options()) {
    const std::string_view name = option->name();
    if (!config.values.given(name) || (option->excludes == "controller" && controller_given)) continue;
    if (!line.values.given(name)) {
      line.values.set(*option, config.values.text(name));
    } else if (line.values.text(name) != config.values.text(name) &&
               std::find(line.order.rbegin(), config_flag, option) == config_flag) {
      warnings.push_back(fmt::format("{} overrides the config file, although --config-file comes later", name));
    }
  }
}

std::string exported_value(const Option& option, const OptionValues& values) {
  if (option.scale == -1) return values.on(option.name()) ? "0" : "1";
  if (option.scale == 1) return values.text(option.name());
  return std::to_string(values.integer(option.name()).value_or(0) * option.scale);
}

void export_variables(const OptionValues& values, const Environment& inherited, Settings& settings) {
  for (const Option* option : all_options()) {
    const std::string_view name = option->name();
    if (!values.given(name)) continue;
    if (!option->needs.empty() && !values.on(option->needs)) {
      const auto from_outside = lookup(inherited, option_named(option->needs).variable);
      // Exported only when on, as in Horovod; but "off" has to override an inherited "on".
      if (!from_outside || *from_outside == "0") {
        if (name != option->needs && values.on(name) && !values.given(option->needs)) {
          settings.warnings.push_back(fmt::format("{} has no effect without {}", name, option->needs));
        }
        continue;
      }
    }
    if (!option->variable.empty()) settings.assigned[std::string(option->variable)] = exported_value(*option, values);
  }
}

bool is_assignment(std::string_view word) {
  const std::size_t equals = word.find('=');
  return equals != std::string_view::npos && equals > 0 && std::isdigit(static_cast<unsigned char>(word[0])) == 0 &&
         std::all_of(word.begin(), word.begin() + static_cast<std::ptrdiff_t>(equals),
                     [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; });
}

void read_environment_flags(const CommandLine& line, const Environment& inherited, Settings& settings) {
  std::vector<std::string> entries =
      settings.launcher == Launcher::hvdrun ? settings.mpi.exports : std::vector<std::string>();
  for (const std::string& entry : line.values.all("--export")) entries.push_back(entry);
  const auto program = std::find_if_not(line.command.begin(), line.command.end(), is_assignment);
  entries.insert(entries.end(), line.command.begin(), program);
  settings.command.assign(program, line.command.end());
  if (settings.command.empty() && !line.command.empty() && line.command.back().find(' ') != std::string::npos) {
    throw UsageError(fmt::format("no program to run: {} only sets an environment variable. {}",
                                 quote(line.command.back()), kQuotedCommandAdvice));
  }
  for (const std::string& entry : entries) {
    const std::size_t equals = entry.find('=');
    if (equals == 0) throw UsageError("-x needs NAME or NAME=VALUE, and the name is missing");
    if (equals != std::string::npos) {
      settings.assigned[entry.substr(0, equals)] = entry.substr(equals + 1);
    } else if (entry.ends_with('*')) {
      for (const auto& [name, value] : inherited) {
        if (name.starts_with(std::string_view(entry).substr(0, entry.size() - 1)))
          settings.forced_names.push_back(name);
      }
    } else if (inherited.contains(entry)) {
      settings.forced_names.push_back(entry);
    } else {
      settings.warnings.push_back(fmt::format("-x {}: no such environment variable is set here", printable(entry)));
    }
  }
  for (const std::string& globs : line.values.all("--exclude-env")) {
    for (const std::string_view glob : split(globs, ',')) settings.excluded_globs.emplace_back(trim(glob));
  }
}

std::string with_home(const std::string& path, const Environment& inherited) {
  const auto home = lookup(inherited, "HOME");
  return home && path.starts_with("~/") ? *home + path.substr(1) : path;
}

/// An inherited MASTER_ADDR or MASTER_PORT is probably another job's. Port 0 asks for a free one, which is the default.
void check_master_variables(const Environment& inherited, Settings& settings) {
  if (settings.launcher != Launcher::hvdrun || settings.mode != Mode::run) return;
  for (const std::string name : {"MASTER_ADDR", "MASTER_PORT"}) {
    const bool is_forwarded = std::ranges::count(settings.forced_names, name) > 0;
    const auto value = lookup(inherited, name);
    if (!value || *value == "0" || is_forwarded || settings.assigned.contains(name)) continue;
    settings.warnings.push_back(fmt::format(
        "{0}={1} is exported here, but hvdrun chooses its own; -x {0} would use yours", name, printable(*value)));
  }
}

LoginOptions login_options(const OptionValues& values, const Environment& inherited, Mode mode) {
  LoginOptions login{.port = values.integer("--ssh-port"),
                     .identity_file = with_home(values.text("--ssh-identity-file"), inherited),
                     .agent_path = values.text("--agent-path")};
  if (values.given("--host-key-policy")) login.host_key_policy = chosen<HostKeyPolicy>(values, "--host-key-policy");
  if (mode != Mode::dry_run && !login.identity_file.empty() && ::access(login.identity_file.c_str(), R_OK) != 0) {
    throw UsageError(
        fmt::format("-i (--ssh-identity-file): cannot read {}: {}", quote(login.identity_file), error_text(errno)));
  }
  if (values.given("--rsh")) {
    const std::string command = values.text("--rsh");
    // A program's path needs no inner quotes, whatever it contains.
    const bool is_path = command.find('/') != std::string::npos && ::access(command.c_str(), X_OK) == 0;
    login.rsh = is_path ? std::vector{command} : split_shell_words(command).value_or(std::vector<std::string>{});
    if (login.rsh.empty())
      throw UsageError(fmt::format("--rsh needs a command with closed quotes, not {}", quote(command)));
  } else if (lookup(inherited, "OMPI_MCA_plm_rsh_agent") == kKubeflowRsh) {
    login.rsh = {std::string(kKubeflowRsh)};
  }
  return login;
}

std::vector<std::string> wanted_interfaces(const OptionValues& values) {
  std::vector<std::string> wanted;
  for (const std::string& list : values.all("--network-interface")) {
    for (const std::string_view item : split(list, ',')) {
      if (item.find('/') != std::string_view::npos && !Subnet::parse(trim(item))) {
        throw UsageError(
            fmt::format("--network-interface needs names such as eth0 or subnets such as 10.0.0.0/16, "
                        "not {}",
                        quote(item)));
      }
      if (!trim(item).empty()) wanted.emplace_back(trim(item));
    }
  }
  return wanted;
}

OutputSettings output_settings(const OptionValues& values) {
  OutputSettings output{.prefix = !values.on("--no-prefix"),
                        .timestamps = values.on("--prefix-output-with-timestamp"),
                        .is_detached = values.on("--detach"),
                        .directory = values.text("--output-filename")};
  const std::string list = values.text("--output-ranks");
  for (const std::string_view item : split(list, ',')) {
    const std::size_t dash = item.find('-');
    const auto first = parse_number<int>(trim(item.substr(0, dash)));
    const auto last = dash == std::string_view::npos ? first : parse_number<int>(trim(item.substr(dash + 1)));
    if (!first || !last || *first > *last) {
      throw UsageError(fmt::format("--output-ranks needs ranks and ranges such as 0,4-7, not {}", quote(list)));
    }
    output.shown_ranks.emplace_back(*first, *last);
  }
  return output;
}

std::optional<int> stdin_rank(const OptionValues& values) {
  const auto rank = values.integer("--stdin");
  if ((rank && *rank >= 0) || values.text("--stdin") == "none") return rank;
  throw UsageError(fmt::format("--stdin needs a rank or none, not {}", quote(values.text("--stdin"))));
}

Verbosity verbosity(const OptionValues& values) {
  const std::string level = values.text("--log-level");
  if (values.on("--verbose") || level == "TRACE" || level == "DEBUG") return Verbosity::verbose;
  return level == "ERROR" || level == "FATAL" ? Verbosity::errors : Verbosity::normal;
}

void check_rank_bounds(const OptionValues& values) {
  const std::initializer_list<std::pair<std::string_view, std::string_view>> ordered = {
      {"--min-np", "--num-proc"}, {"--num-proc", "--max-np"}, {"--min-np", "--max-np"}};
  const auto shown = [&](std::string_view flag) {
    return fmt::format("{} {}", flag == "--num-proc" ? "-np" : flag, values.text(flag));
  };
  for (const auto& [lower, upper] : ordered) {
    if (values.given(lower) && values.given(upper) && values.integer(lower) > values.integer(upper)) {
      throw UsageError(fmt::format("{} is more than {}", shown(lower), shown(upper)));
    }
  }
}

}  // namespace

bool OutputSettings::shows(int rank) const {
  return shown_ranks.empty() || std::any_of(shown_ranks.begin(), shown_ranks.end(), [rank](const auto& range) {
           return rank >= range.first && rank <= range.second;
         });
}

Settings resolve_settings(CommandLine line, const Environment& inherited) {
  Settings settings;
  OptionValues& values = line.values;
  if (values.given("--config-file")) merge_config_file(line, settings.warnings);
  if (const auto timeout = lookup(inherited, "HOROVOD_START_TIMEOUT"); timeout && !values.given("--start-timeout")) {
    values.set_from_variable("--start-timeout", "HOROVOD_START_TIMEOUT", *timeout);
  }
  check_rank_bounds(values);

  read_mode(line, settings);
  settings.verbosity = verbosity(values);
  settings.ranks = values.integer("--num-proc");
  settings.hosts = values.text("--hosts");
  settings.hostfiles = values.all("--hostfile");
  settings.discovery_script = values.text("--host-discovery-script");
  settings.slots_per_host = values.integer("--slots-per-host").value();
  settings.is_slots_per_host_given = values.given("--slots-per-host");
  settings.login = login_options(values, inherited, settings.mode);
  settings.start_timeout = values.number("--start-timeout").value();
  settings.grace_period = values.number("--grace-period").value();
  settings.interfaces = wanted_interfaces(values);
  settings.use_cache = !values.on("--disable-cache");
  settings.tcp_only = values.on("--tcp");
  settings.recovery = read_recovery_rules(values, inherited, settings.warnings);
  const bool uses_gloo = values.on("--gloo") || (settings.recovery.is_elastic && !values.on("--mpi"));
  if (values.on("--mpi")) settings.controller = wire::Controller::mpi;
  if (uses_gloo) settings.controller = wire::Controller::gloo;
  settings.serves_mpi = !values.on("--gloo");
  settings.binding = chosen<wire::Binding>(values, "--bind-to");
  settings.mpi = read_mpi_arguments(values);
  choose_launcher(values, inherited, settings);
  settings.gpus = values.integers("--gpus");
  settings.wdir = values.text("--wdir");
  settings.stdin_rank = stdin_rank(values);
  settings.output = output_settings(values);
  settings.checkpoint_directory = values.text("--checkpoint-dir");
  settings.checkpoint_interval = Seconds(values.number("--checkpoint-interval").value());
  settings.standby = values.on("--standby");
  settings.events_file = values.text("--events");
  settings.metrics_file = values.text("--metrics-file");
  export_variables(values, inherited, settings);
  read_environment_flags(line, inherited, settings);
  read_torchrun_flags(values, settings);
  if (values.on("--sync")) settings.sync_limit = std::uint64_t{1 << 20} * values.integer("--sync-limit-mb").value();
  check_master_variables(inherited, settings);
  settings.limits = read_limits(values, inherited, settings.assigned, settings.warnings);
  Environment variables = inherited;
  overlay(variables, settings.assigned);
  if (settings.mode != Mode::check_hosts) settings.tracing = read_tracing(values, variables);
  if (settings.command.empty() && settings.mode == Mode::run) {
    throw UsageError("no program to run. Usage: hvdrun -np 4 [-H host1:2,host2:2] PROGRAM [ARGUMENTS...]; see --help");
  }
  return settings;
}

}  // namespace hvdrun
