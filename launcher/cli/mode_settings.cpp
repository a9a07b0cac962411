#include "launcher/cli/mode_settings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"

namespace hvdrun {
namespace {

constexpr std::array<std::pair<std::string_view, Mode>, 8> kModeFlags = {{{"--dry-run", Mode::dry_run},
                                                                          {"--check-hosts", Mode::check_hosts},
                                                                          {"--status", Mode::status},
                                                                          {"--stacks", Mode::stacks},
                                                                          {"--attach", Mode::attach},
                                                                          {"--stop", Mode::stop},
                                                                          {"--history", Mode::history},
                                                                          {"--report", Mode::report}}};

void check_companions(const OptionValues& values, Mode mode) {
  const auto require = [&](std::string_view flag, std::initializer_list<Mode> modes, std::string_view companions) {
    if (values.given(flag) && std::ranges::count(modes, mode) == 0)
      throw UsageError(fmt::format("{} goes with {}", flag, companions));
  };
  require("--json", {Mode::dry_run, Mode::check_hosts, Mode::status, Mode::history},
          "--dry-run, --check-hosts, --status or --history");
  require("--measure", {Mode::check_hosts}, "--check-hosts");
  require("--watch", {Mode::status}, "--status");
  require("--all-output", {Mode::attach}, "--attach");
  require("--detach", {Mode::run, Mode::dry_run}, "a program to run");
  require("--metrics-file", {Mode::run, Mode::dry_run}, "a program to run");
  if (values.given("--watch") && values.given("--json"))
    throw UsageError("--watch and --json exclude each other; give only one");
  const std::string events = values.text("--events");
  if (values.given("--detach") && (events == "-" || events == "/dev/stdout" || events == "/dev/stderr"))
    throw UsageError("a detached job has no stdout or stderr, so --events needs a file");
}

}  // namespace

void read_mode(const CommandLine& line, Settings& settings) {
  const OptionValues& values = line.values;
  for (const auto& [flag, mode] : kModeFlags) {
    if (!values.given(flag)) continue;
    settings.mode = mode;
    if (option_named(flag).kind != ValueKind::none) settings.job = values.text(flag);
    // As in "--status --watch JOB".
    const bool is_job_last =
        option_named(flag).kind == ValueKind::optional_text && settings.job.empty() && line.command.size() == 1;
    if (is_job_last) {
      settings.job = line.command.front();
    } else if (settings.looks_at_jobs() && !line.command.empty()) {
      throw UsageError(fmt::format("{} runs no program, so {} is too much", flag, quote(line.command.front())));
    }
  }
  check_companions(values, settings.mode);
  settings.json = values.on("--json");
  settings.measures = values.on("--measure");
  settings.watches = values.on("--watch");
  settings.shows_all_output = values.on("--all-output");
}

}  // namespace hvdrun
