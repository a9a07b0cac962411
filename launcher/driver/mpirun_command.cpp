#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "common/shell_words.hpp"
#include "common/text.hpp"
#include "launcher/driver/hand_over.hpp"
#include "launcher/os/run_command.hpp"
#include "launcher/usage_error.hpp"

namespace hvdrun {
namespace {

using Words = std::vector<std::string>;

/// From this many hosts on, Open MPI's tree of logins is more fragile than it is fast.
constexpr int kManyHosts = 64;

class MpirunLine {
 public:
  MpirunLine(const Settings& settings, const JobPlan& plan) : settings_(settings), plan_(plan) {}

  Words for_open_mpi(bool is_spectrum) {
    suggest({"--allow-run-as-root"});
    if (settings_.output.prefix) suggest({"--tag-output"});
    add({"-np", std::to_string(plan_.placement.rank_count()), "-H", join(host_list(), ",")});
    add_binding(is_spectrum);
    if (!is_spectrum) {
      suggest_parameter("pml", "ob1");
      suggest_parameter("btl", "^openib");
    }
    if (is_spectrum && settings_.tcp_only) suggest({"-tcp"});
    if (settings_.output.timestamps) suggest({"--timestamp-output"});
    suggest_parameter("plm_rsh_agent", join(settings_.login.rsh, " "));
    suggest_parameter("plm_rsh_args", ssh_arguments());
    if (plan_.placement.host_count() >= kManyHosts) {
      suggest_parameter("plm_rsh_no_tree_spawn", "true");
      suggest_parameter("plm_rsh_num_concurrent", std::to_string(plan_.placement.host_count()));
    }
    if (!is_set("btl_tcp_if_exclude")) suggest_parameter("btl_tcp_if_include", join(settings_.interfaces, ","));
    if (!settings_.output.folder.empty()) suggest({"--output-filename", settings_.output.folder});
    Environment names = plan_.setup.forwarded;
    overlay(names, plan_.setup.assigned);
    if (!settings_.interfaces.empty()) names.try_emplace("NCCL_SOCKET_IFNAME");
    for (const auto& variable : names) add({"-x", variable.first});
    return finish(settings_.mpi.words);
  }

  /// Open MPI's words that hvdrun knows are translated.
  Words for_hydra() {
    if (settings_.output.prefix) suggest({"-l"});
    add({"-np", std::to_string(plan_.placement.rank_count()), "-hosts", join(host_list(), ",")});
    if (const wire::Binding binding = settings_.mpi.binding.value_or(settings_.binding);
        binding != wire::Binding::none) {
      add({"-bind-to", name_of(binding)});
    }
    for (const std::string& entry : settings_.mpi.exports) {
      const std::size_t equals = entry.find('=');
      if (equals != std::string::npos) add({"-genv", entry.substr(0, equals), entry.substr(equals + 1)});
    }
    if (!settings_.login.rsh.empty()) suggest({"-launcher-exec", settings_.login.rsh.front()});
    if (!ssh_arguments().empty()) add({"-bootstrap=ssh", "-bootstrap-exec-args", ssh_arguments()});
    if (const std::string& folder = settings_.output.folder; !folder.empty()) {
      if (settings_.mode == Mode::run) std::filesystem::create_directories(folder);
      const std::string stem = std::filesystem::absolute(folder).string() + "/rank.%r.";
      suggest({"-outfile-pattern", stem + "stdout"});
      suggest({"-errfile-pattern", stem + "stderr"});
    }
    return finish(settings_.mpi.unknown_words);
  }

 private:
  void add(const Words& more) { words_.insert(words_.end(), more.begin(), more.end()); }

  /// mpirun refuses what is given twice, and the user's word stands.
  bool is_given(std::string_view word) const {
    const auto bare = [](std::string_view text) {
      return text.substr(std::min(text.find_first_not_of('-'), text.size()));
    };
    const auto is_it = [&](const std::string& given) { return bare(given) == bare(word); };
    return std::ranges::any_of(settings_.mpi.words, is_it) || std::ranges::any_of(settings_.mpi.binding_words, is_it);
  }
  void suggest(const Words& more) {
    if (!is_given(more.front())) add(more);
  }
  void suggest_parameter(const std::string& name, const std::string& value) {
    if (!value.empty() && !is_set(name)) add({"-mca", name, value});
  }
  bool is_set(const std::string& parameter) const {
    const std::string variable = "OMPI_MCA_" + parameter;
    return is_given(parameter) || plan_.setup.assigned.contains(variable) || plan_.setup.forwarded.contains(variable);
  }

  static std::string name_of(wire::Binding binding) {
    return std::string(split(option_named("--bind-to").value_name, '|').at(static_cast<std::size_t>(binding)));
  }

  Words host_list() const {
    Words hosts;
    for (const Host& host : plan_.placement.hosts()) {
      hosts.push_back(fmt::format("{}{}{}:{}", host.user, host.user.empty() ? "" : "@", host.name, host.slots));
    }
    return hosts;
  }

  void add_binding(bool is_spectrum) {
    if (!settings_.mpi.binding_words.empty()) return add(settings_.mpi.binding_words);
    // Open MPI 5 knows these only with two dashes.
    suggest(
        {"--bind-to", is_spectrum && settings_.binding == wire::Binding::none ? "socket" : name_of(settings_.binding)});
    suggest({"--map-by", is_spectrum ? "socket" : "slot"});
    if (is_spectrum) suggest({"--rank-by", "core"});
  }

  std::string ssh_arguments() const {
    Words arguments;
    if (settings_.login.port) arguments = {"-p", std::to_string(*settings_.login.port)};
    if (!settings_.login.identity_file.empty())
      arguments.insert(arguments.end(), {"-i", settings_.login.identity_file});
    return join(arguments, " ");
  }

  Words finish(const Words& own) {
    add(own);
    add(settings_.command);
    return std::move(words_);
  }

  const Settings& settings_;
  const JobPlan& plan_;
  Words words_ = {"mpirun"};
};

}  // namespace

HandOver mpirun_hand_over(const Settings& settings, const JobPlan& plan, const Environment& inherited) {
  HandOver hand_over{.environment = hand_over_environment(plan, inherited)};
  for (const Host& host : plan.placement.hosts()) {
    if (!host.port && host.wdir.empty() && host.address.empty()) continue;
    throw UsageError(
        fmt::format("only mpirun knows {}, but it cannot take the port, address or folder of {}. Leave one of them out",
                    settings.mpi.first_unknown, host.name));
  }
  const std::string version =
      output_of({"mpirun", "--version"}, hand_over.environment, settings.start_timeout).value_or("");
  const auto is = [&](std::string_view name) { return version.find(name) != std::string::npos; };
  MpirunLine line(settings, plan);
  if (is("HYDRA") || is("MPICH") || is("Intel(R) MPI")) {
    hand_over.command = line.for_hydra();
  } else if (is("Open MPI") || is("OpenRTE") || is("IBM Spectrum MPI")) {
    hand_over.command = line.for_open_mpi(is("IBM Spectrum MPI"));
  } else {
    throw UsageError(fmt::format(
        "only mpirun knows {}, but `mpirun --version` names none of Open MPI, Spectrum MPI, MPICH and Intel MPI. "
        "Put one on the PATH, or leave that argument out",
        settings.mpi.first_unknown));
  }
  return hand_over;
}

}  // namespace hvdrun
