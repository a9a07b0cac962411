#include "launcher/cli/help.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/text.hpp"
#include "common/version.hpp"
#include "launcher/os/plugins.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kHelpColumn = 32;
constexpr std::size_t kHelpWidth = 100;

std::string option_help(const Option& option) {
  const std::string description = option_description(option);
  const std::string flags = fmt::format("  {}{}", join(option.flags(), ", "), value_placeholder(option));
  const bool fits = flags.size() + 2 <= kHelpColumn;
  std::string text = fits ? "" : flags + "\n";
  std::string line = fits ? flags : "";
  line.resize(kHelpColumn - 1, ' ');
  for (const std::string_view word : split_words(description)) {
    if (line.size() + 1 + word.size() > kHelpWidth) {
      text += line + "\n";
      line.assign(kHelpColumn - 1, ' ');
    }
    line += fmt::format(" {}", word);
  }
  return text + line + "\n";
}

}  // namespace

std::string value_placeholder(const Option& option) {
  if (option.kind == ValueKind::none) return "";
  return option.kind == ValueKind::optional_text ? fmt::format(" [{}]", option.value_name)
                                                 : fmt::format(" {}", option.value_name);
}

std::string option_description(const Option& option) {
  std::string default_value(option.default_value);
  if (option.kind == ValueKind::integer_pair) std::replace(default_value.begin(), default_value.end(), ',', ' ');
  return default_value.empty() ? std::string(option.help) : fmt::format("{} [{}]", option.help, default_value);
}

std::string help_text() {
  std::string text =
      "Usage: hvdrun [FLAGS] [--] [NAME=VALUE...] PROGRAM|SCRIPT.py|-m MODULE [ARGUMENTS...]\n\n"
      "Runs a program as several ranks, on one or more hosts, and supervises them.\n\n"
      "  hvdrun -np 4 ./train\n"
      "  hvdrun -np 8 -H host1:4,host2:4 ./train\n"
      "  hvdrun --hostfile hosts --nproc-per-node gpu --sync train.py\n"
      "  hvdrun --hostfile hosts --check-hosts\n\n"
      "Defaults are in brackets.\n";
  for (const OptionGroup& group : option_groups()) {
    text += fmt::format("\n{}:\n", group.title);
    for (const Option& option : group.options) text += option_help(option);
  }
  text += "\nExit status:\n";
  for (const auto& [status, meaning] : kExitStatusMeanings) text += fmt::format("  {:<10}{}\n", status, meaning);
  return text;
}

std::string check_build_text() {
  const std::string mpi_error = check_mpi_plugins(read_environment());
  const std::string mpi = mpi_error.empty() ? "[X] MPI" : fmt::format("[ ] MPI ({})", mpi_error);
  return fmt::format(
      "hvdrun v{}:\n\n"
      "Available Frameworks:\n    [X] C++\n    [ ] TensorFlow\n    [ ] PyTorch\n    [ ] MXNet\n\n"
      "Available Controllers:\n    {}\n    [X] Gloo\n\n"
      "Available Tensor Operations:\n    [{}] NCCL\n    [ ] DDL\n    [ ] CCL\n    {}\n    [X] Gloo\n",
      version(), mpi, HVD_HAS_NCCL ? 'X' : ' ', mpi);
}

}  // namespace hvdrun
