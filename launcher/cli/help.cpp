#include "launcher/cli/help.hpp"

#include <fmt/core.h>

#include <algorithm>

#include <utility>

#include "common/text.hpp"
#include "common/version.hpp"
#include "launcher/cli/option_table.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kHelpColumn = 32;
constexpr std::size_t kHelpWidth = 100;

std::string flag_summary(const Option& option) {
  std::vector<std::string> names;
  for (const std::string_view list : {option.spellings, option.negations}) {
    for (const std::string_view name : split_words(list)) names.emplace_back(name);
  }
  if (option.kind == ValueKind::optional_text) names.back() += fmt::format(" [{}]", option.value_name);
  if (option.kind != ValueKind::optional_text && option.kind != ValueKind::none) {
    names.back() += fmt::format(" {}", option.value_name);
  }
  return "  " + join(names, ", ");
}

std::string option_help(const Option& option) {
  std::string description(option.help);
  std::string fallback(option.fallback);
  if (option.kind == ValueKind::integer_pair) std::replace(fallback.begin(), fallback.end(), ',', ' ');
  if (!fallback.empty()) description += fmt::format(" [{}]", fallback);
  std::string text;
  std::string line = flag_summary(option);
  if (line.size() + 2 > kHelpColumn) text = std::exchange(line, "") + "\n";
  line.resize(kHelpColumn - 1, ' ');
  for (const std::string_view word : split_words(description)) {
    if (line.size() + 1 + word.size() > kHelpWidth)
      text += std::exchange(line, std::string(kHelpColumn - 1, ' ')) + "\n";
    line += fmt::format(" {}", word);
  }
  return text + line + "\n";
}

}  // namespace

std::string help_text() {
  std::string text =
      "Usage: hvdrun [FLAGS] [--] [NAME=VALUE...] PROGRAM [ARGUMENTS...]\n\n"
      "Runs a program as several ranks, on one or more hosts, and supervises them.\n\n"
      "  hvdrun -np 4 ./train\n"
      "  hvdrun -np 8 -H host1:4,host2:4 ./train\n"
      "  hvdrun --hostfile hosts --check-hosts\n\n"
      "Defaults are in brackets.\n";
  for (const OptionGroup& group : option_groups()) {
    text += fmt::format("\n{}:\n", group.title);
    for (const Option& option : group.options) text += option_help(option);
  }
  return text +
         "\nExit status:\n"
         "  0         every rank exited 0\n"
         "  N, 128+N  the status or signal of the rank that failed first, or the signal that stopped hvdrun\n"
         "  2         a bad flag, host list or config file\n"
         "  124       a stall, a step limit or --job-timeout\n"
         "  125       hosts could not be started or were lost, an elastic limit, or output that failed\n"
         "  126, 127  the program is not executable, or not found\n";
}

std::string check_build_text() {
  return fmt::format(
      "hvdrun v{}:\n\n"
      "Available Frameworks:\n    [X] C++\n    [ ] TensorFlow\n    [ ] PyTorch\n    [ ] MXNet\n\n"
      "Available Controllers:\n    [X] MPI\n    [X] Gloo\n\n"
      "Available Tensor Operations:\n    [{}] NCCL\n    [ ] DDL\n    [ ] CCL\n    [X] MPI\n    [X] Gloo\n",
      version(), HVD_HAS_NCCL ? 'X' : ' ');
}

}  // namespace hvdrun
