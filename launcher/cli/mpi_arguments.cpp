#include "launcher/cli/mpi_arguments.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/shell_words.hpp"
#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"

namespace hvdrun {
namespace {

std::vector<std::string> words_of(const OptionValues& values, std::string_view flag) {
  if (auto words = split_shell_words(values.text(flag))) return std::move(*words);
  throw UsageError(fmt::format("{} needs closed quotes, not {}", flag, quote(values.text(flag))));
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, word) != choices.end();
}

bool starts_with_one_of(std::string_view word, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return word.starts_with(prefix); });
}

bool is_mca_true(std::string_view value) {
  return is_one_of(lower_case(value), {"1", "true", "t", "yes", "y", "enabled"});
}

// Each take_...() returns whether hvdrun can carry the value out, and only then changes the arguments.

/// OBJECT[:MODIFIER...]
bool take_mapping(std::string_view policy, MpiArguments& arguments) {
  const std::string lower = lower_case(policy);
  if (!is_one_of(lower, {"slot", "slot:nooversubscribe", ":nooversubscribe", "slot:oversubscribe", ":oversubscribe"}))
    return false;
  if (lower.ends_with(":oversubscribe")) arguments.oversubscribes = true;
  return true;
}

bool take_binding(std::string_view policy, MpiArguments& arguments) {
  static const std::map<std::string, wire::Binding> bindings = {{"none", wire::Binding::none},
                                                                {"core", wire::Binding::core},
                                                                {"numa", wire::Binding::numa},
                                                                {"socket", wire::Binding::socket},
                                                                {"package", wire::Binding::socket}};
  constexpr std::string_view kSharingAllowed = ":overload-allowed";
  std::string object = lower_case(policy);
  if (object.ends_with(kSharingAllowed)) object.resize(object.size() - kSharingAllowed.size());
  if (!bindings.contains(object)) return false;
  arguments.binding = bindings.at(object);
  return true;
}

/// `name` is Open MPI 4's, of a parameter that mpirun reads and no worker does.
bool take_launcher_parameter(const std::string& name, std::string_view value, MpiArguments& arguments) {
  // These arrange the logins and connections among mpirun's daemons. hvdrun logs in to every host itself, by the name
  // as listed, and its control traffic stays inside those logins.
  if (starts_with_one_of(name, {"routed", "oob", "orte_if_"}) ||
      is_one_of(name, {"plm_rsh_no_tree_spawn", "plm_rsh_disable_qrsh", "orte_keep_fqdn_hostnames"})) {
    return true;
  }
  if (name == "orte_abort_on_non_zero_status") return is_mca_true(value);
  if (name == "rmaps_base_mapping_policy") return take_mapping(value, arguments);
  if (name == "rmaps_base_ranking_policy") return value == "slot";
  if (name == "hwloc_base_binding_policy") return take_binding(value, arguments);
  if (name == "rmaps_base_oversubscribe") {
    arguments.oversubscribes = is_mca_true(value);
  } else if (name == "plm" && is_one_of(value, {"rsh", "ssh", "^slurm"})) {
    arguments.avoids_srun = true;
  } else if (name == "plm_rsh_agent") {
    arguments.login_commands.clear();
    for (const std::string_view command : split(value, ':')) arguments.login_commands.emplace_back(trim(command));
  } else if (name == "plm_rsh_args") {
    const std::vector<std::string_view> words = split_words(value);
    arguments.login_arguments.assign(words.begin(), words.end());
  } else if (name == "plm_rsh_num_concurrent" && parse_number<int>(value) > 0) {
    arguments.max_concurrent_logins = parse_number<int>(value);
  } else if (name == "mca_base_env_list") {
    for (const std::string_view entry : split(value, ';')) {
      if (!entry.empty()) arguments.exports.emplace_back(entry);
    }
  } else {
    return false;
  }
  return true;
}

bool take_parameter(std::string_view flag, const std::string& name, std::string_view value, MpiArguments& arguments) {
  // mpirun drops quotes that the shell has left around a value.
  if (value.size() > 1 && value.starts_with('"') && value.ends_with('"')) value = value.substr(1, value.size() - 2);
  const bool is_for_pmix = flag.ends_with("pmixmca");
  const bool is_for_launcher =
      flag == "-prtemca" ||
      starts_with_one_of(name, {"plm", "ras", "rmaps", "routed", "oob", "orte", "prte", "iof", "odls", "ess", "schizo",
                                "hwloc_base", "hwloc_default", "mca_base_env_list"});
  if (is_for_launcher && !is_one_of(name, {"orte_base_help_aggregate", "orte_tmpdir_base"}))
    return take_launcher_parameter(mpirun_parameter(name), value, arguments);
  arguments.exports.push_back(fmt::format("{}_MCA_{}={}", is_for_pmix ? "PMIX" : "OMPI", name, value));
  return true;
}

bool take_switch(std::string_view flag, MpiArguments& arguments) {
  if (flag == "-oversubscribe") arguments.oversubscribes = true;
  if (flag == "-display-map") arguments.shows_map = true;
  return is_one_of(
      flag, {"-oversubscribe", "-display-map", "-nooversubscribe", "-allow-run-as-root", "-tag-output", "-byslot"});
}

bool take_option(std::string_view flag, const std::string& value, MpiArguments& arguments) {
  if (flag == "-map-by") return take_mapping(value, arguments);
  if (flag == "-rank-by") return value == "slot";
  if (flag == "-bind-to") return take_binding(value, arguments);
  if (flag == "-output") return value == "tag";
  if (flag == "-x") {
    arguments.exports.push_back(value);
  } else if (flag == "-display" && value == "map") {
    arguments.shows_map = true;
  } else {
    return false;
  }
  return true;
}

/// One of mpirun's flags that hvdrun has under another name. Returns how many words it has taken.
std::size_t take_synonym(std::span<const std::string> words, MpiArguments& arguments) {
  static const std::map<std::string, std::string> synonyms = {{"-timestamp-output", "--prefix-output-with-timestamp"},
                                                              {"-verbose", "--verbose"},
                                                              {"-v", "--verbose"},
                                                              {"-wdir", "--wdir"},
                                                              {"-wd", "--wdir"},
                                                              {"-timeout", "--job-timeout"}};
  const auto synonym = synonyms.find(mpirun_flag(words[0]));
  if (synonym == synonyms.end()) return 0;
  const Option& option = option_named(synonym->second);
  const std::size_t count = option.kind == ValueKind::none ? 1 : 2;
  if (words.size() < count) return 0;
  arguments.flags[synonym->second] = count == 1 ? "1" : checked_value(option, words[1], "mpirun's " + words[0]);
  return count;
}

/// Returns how many words it has taken; none if it cannot.
std::size_t take_mpi_argument(std::span<const std::string> words, MpiArguments& arguments) {
  const std::string flag = mpirun_flag(words[0]);
  if (take_switch(flag, arguments)) return 1;
  if (words.size() > 1 && take_option(flag, words[1], arguments)) return 2;
  const bool sets_parameter =
      is_one_of(flag, {"-mca", "-gmca", "-omca", "-gomca", "-prtemca", "-pmixmca", "-gpmixmca"});
  return sets_parameter && words.size() > 2 && take_parameter(flag, words[1], words[2], arguments) ? 3 : 0;
}

/// "--map-by=node" becomes two words.
std::vector<std::string> split_attached_values(const std::vector<std::string>& words) {
  std::vector<std::string> apart;
  for (const std::string& word : words) {
    const std::size_t equals = word.starts_with("--") ? word.find('=') : std::string::npos;
    const bool is_known =
        is_one_of(mpirun_flag(word), {"-map-by", "-rank-by", "-bind-to", "-output", "-display", "-wdir", "-timeout"});
    if (equals == std::string::npos || !is_known) {
      apart.push_back(word);
    } else {
      apart.insert(apart.end(), {word.substr(0, equals), word.substr(equals + 1)});
    }
  }
  return apart;
}

void take_all(std::span<const std::string> rest, MpiArguments& arguments) {
  while (!rest.empty()) {
    if (const std::size_t taken = take_mpi_argument(rest, arguments); taken > 0) {
      rest = rest.subspan(taken);
      continue;
    }
    const std::size_t synonym_words = take_synonym(rest, arguments);
    if (synonym_words == 0 && arguments.first_unknown.empty()) {
      const bool has_value = rest.size() > 1 && !rest[1].starts_with('-');
      arguments.first_unknown = quote(join(rest.first(has_value ? 2 : 1), " "));
    }
    const auto passed_on = rest.first(std::max<std::size_t>(synonym_words, 1));
    arguments.hydra_words.insert(arguments.hydra_words.end(), passed_on.begin(), passed_on.end());
    rest = rest.subspan(passed_on.size());
  }
}

}  // namespace

std::string mpirun_flag(std::string_view word) {
  if (!word.starts_with('-')) return std::string(word);
  if (word.starts_with("--")) word.remove_prefix(1);
  return std::string(word.substr(0, word.find('=')));
}

std::string mpirun_parameter(std::string name) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kRenamed = {
      {{"plm_ssh_", "plm_rsh_"},
       {"prte_", "orte_"},
       {"orte_rsh_agent", "plm_rsh_agent"},
       {"rmaps_default_", "rmaps_base_"},
       {"hwloc_default_", "hwloc_base_"}}};
  for (const auto& [prefix, former] : kRenamed) {
    if (name.starts_with(prefix)) name.replace(0, prefix.size(), former);
  }
  return name;
}

MpiArguments read_mpi_arguments(const OptionValues& values) {
  MpiArguments arguments{words_of(values, "--mpi-args"), words_of(values, "--binding-args")};
  take_all(split_attached_values(arguments.binding_words), arguments);
  take_all(split_attached_values(arguments.words), arguments);
  return arguments;
}

}  // namespace hvdrun
