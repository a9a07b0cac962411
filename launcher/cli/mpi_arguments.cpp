#include "launcher/cli/mpi_arguments.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "common/shell_words.hpp"
#include "common/text.hpp"
#include "launcher/usage_error.hpp"

namespace hvdrun {
namespace {

std::vector<std::string> words_of(const OptionValues& values, std::string_view flag) {
  if (auto words = split_shell_words(values.text(flag))) return std::move(*words);
  throw UsageError(fmt::format("{} needs closed quotes, not {}", flag, quote(values.text(flag))));
}

/// No worker reads these.
bool steers_mpirun(std::string_view parameter) {
  constexpr std::array kFrameworks = {
      "plm", "ras",    "rmaps",      "routed",           "oob", "orte", "prte", "iof", "odls",
      "ess", "schizo", "hwloc_base", "mca_base_env_list"};
  return parameter != "orte_base_help_aggregate" &&
         std::ranges::any_of(kFrameworks, [&](std::string_view name) { return parameter.starts_with(name); });
}

/// Returns how many words it has taken; none if it cannot.
std::size_t take_mpi_argument(std::span<const std::string> words, MpiArguments& arguments) {
  static const std::map<std::string, wire::Binding> bindings = {{"none", wire::Binding::none},
                                                                {"core", wire::Binding::core},
                                                                {"numa", wire::Binding::numa},
                                                                {"socket", wire::Binding::socket},
                                                                {"package", wire::Binding::socket}};
  const std::string flag = words[0].substr(words[0].starts_with("--") ? 1 : 0);
  arguments.oversubscribes |= flag == "-oversubscribe";
  if (flag == "-oversubscribe" || flag == "-allow-run-as-root" || flag == "-tag-output") return 1;
  if (words.size() < 2) return 0;
  if (flag == "-x") arguments.exports.push_back(words[1]);
  if (flag == "-x" || (flag == "-map-by" && words[1] == "slot")) return 2;
  if (flag == "-bind-to" && bindings.contains(words[1])) {
    arguments.binding = bindings.at(words[1]);
    return 2;
  }
  if (words.size() < 3 || (flag != "-mca" && flag != "-gmca") || steers_mpirun(words[1])) return 0;
  arguments.exports.push_back(fmt::format("OMPI_MCA_{}={}", words[1], words[2]));
  return 3;
}

}  // namespace

MpiArguments read_mpi_arguments(const OptionValues& values) {
  MpiArguments arguments{words_of(values, "--mpi-args"), words_of(values, "--binding-args")};
  for (std::span<const std::string> rest : {std::span(arguments.binding_words), std::span(arguments.words)}) {
    while (!rest.empty()) {
      const std::size_t taken = take_mpi_argument(rest, arguments);
      if (taken == 0 && arguments.first_unknown.empty()) {
        const bool has_value = rest.size() > 1 && !rest[1].starts_with('-');
        arguments.first_unknown = quote(join(rest.first(has_value ? 2 : 1), " "));
      }
      if (taken == 0) arguments.unknown_words.push_back(rest.front());
      rest = rest.subspan(std::max<std::size_t>(taken, 1));
    }
  }
  return arguments;
}

}  // namespace hvdrun
