#include "launcher/supervisor/outcomes.hpp"

#include <fmt/core.h>

#include <csignal>

#include "common/shell_words.hpp"
#include "common/text.hpp"
#include "launcher/base/exit_status.hpp"

namespace hvdrun {
namespace {

std::string indented(std::string_view text, std::string_view indent) {
  constexpr std::size_t kLineShown = 1000;
  std::string lines;
  for (std::string_view line : split(text, '\n')) {
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (!trim(line).empty()) lines += fmt::format("{}{}\n", indent, printable(line, kLineShown));
  }
  return lines;
}

/// The rank's stderr is shown unescaped, colours included.
std::string with_last_errors(const std::string& who, std::string_view last_errors, const std::string& description,
                             std::string_view title = "last stderr lines") {
  std::string report;
  if (!trim(last_errors).empty()) {
    if (last_errors.ends_with('\n')) last_errors.remove_suffix(1);
    report = fmt::format("the {} of {}:\n", title, who);
    for (const std::string_view line : split(last_errors, '\n')) report += fmt::format("  | {}\n", line);
  }
  return fmt::format("{}{} {}", report, who, description);
}

int status_of(const wire::RankEnded& ended) {
  return ended.signal != 0 ? exit_status::for_signal(ended.signal) : ended.code;
}

int status_for(wire::HostError host_error) {
  if (host_error == wire::HostError::program_missing) return exit_status::kNotFound;
  return host_error == wire::HostError::program_not_executable ? exit_status::kNotExecutable
                                                               : exit_status::kLaunchFailure;
}

}  // namespace

std::string describe_exit(const wire::RankEnded& ended) {
  if (!ended.start_error.empty()) return "could not be started: " + ended.start_error;
  const char* killer = ended.memory == wire::OomReport::killed
                           ? ": it ran out of memory, and the kernel's OOM killer ended it"
                       : ended.memory == wire::OomReport::likely
                           ? ": the kernel's OOM killer has just run on that host, so it likely ran out of memory"
                           : "";
  if (ended.signal == 0) {
    const int signal = ended.code - exit_status::for_signal(0);
    const bool is_crash = signal == SIGKILL || signal == SIGSEGV || signal == SIGABRT || signal == SIGBUS;
    return fmt::format(
        "exited with status {}{}{}", ended.code,
        is_crash ? fmt::format(", as a script does whose program {} has killed", signal_name(signal)) : "", killer);
  }
  return fmt::format("was killed by {} (signal {}, status {}{}){}", signal_name(ended.signal), ended.signal,
                     status_of(ended), ended.core_dumped ? ", core dumped" : "", killer);
}

action::LogEvent launch_record(const Placement& placement, int generation) {
  std::vector<std::string> names;
  for (const Host& host : placement.hosts()) names.push_back(host.name);
  return {"launch",
          {{"generation", generation},
           {"ranks", placement.rank_count()},
           {"hosts", names},
           {"slots", placement.ranks_per_host()}}};
}

action::LogEvent exit_record(const std::string& host, const wire::RankEnded& ended) {
  action::LogEvent record{
      "rank_exit", {{"rank", ended.rank}, {"host", host}, {"status", status_of(ended)}, {"stopped", ended.stopped}}};
  if (ended.steps) record.fields.emplace_back("steps", static_cast<std::int64_t>(*ended.steps));
  if (ended.signal != 0) record.fields.emplace_back("signal", signal_name(ended.signal));
  if (ended.memory != wire::OomReport::unknown) record.fields.emplace_back("out_of_memory", true);
  return record;
}

JobOutcome rank_failed(const Placement& placement, const wire::RankEnded& ended) {
  const std::string who = placement.rank_label(ended.rank);
  const std::string_view message = trim(ended.error.message);
  const std::string description =
      describe_exit(ended) + (message.empty() ? "" : ": " + printable(message.substr(0, message.find('\n')), 500));
  return {status_of(ended),
          ended.error.traceback.empty() ? with_last_errors(who, ended.last_errors, description)
                                        : with_last_errors(who, ended.error.traceback, description, "traceback"),
          {ended.rank}};
}

JobOutcome rank_aborted(const Placement& placement, const wire::RankAborted& aborted) {
  // An exit status has eight bits, and a code of 256 must not read as success.
  const int low_bits = aborted.code & 0xff;
  std::string description = fmt::format("called MPI_Abort with code {}", aborted.code);
  if (!trim(aborted.message).empty() && aborted.message != "N/A")
    description += ": " + printable(trim(aborted.message));
  return {low_bits == 0 && aborted.code != 0 ? 1 : low_bits,
          with_last_errors(placement.rank_label(aborted.rank), aborted.last_errors, description),
          {aborted.rank}};
}

JobOutcome host_lost(const Placement& placement, int host, const LinkFailure& failure) {
  const std::string ranks = (placement.hosts()[host].slots == 1 ? "rank " : "ranks ") + placement.rank_range(host);
  return {exit_status::kLaunchFailure, fmt::format("{}lost {}, with {}: {}", indented(failure.printed, "  | "),
                                                   placement.label(host), ranks, failure.cause)};
}

JobOutcome start_outcome(const JobContext& job, const std::function<std::optional<LinkFailure>(int)>& failure_of,
                         bool timed_out) {
  const std::vector<Host>& hosts = job.hosts.entries;
  const HostReports& reports = job.hosts.reports;
  JobOutcome outcome;
  int failing = 0;
  bool has_failed_login = false;
  for (int host = 0; host < std::ssize(hosts); ++host) {
    const auto failure = failure_of(host);
    if (!failure) continue;
    const wire::HostError host_error = reports[host] ? reports[host].value().host_error : wire::HostError::none;
    const int status = status_for(host_error);
    if (failing == 0 || status == exit_status::kLaunchFailure) outcome.status = status;
    ++failing;
    outcome.failed_hosts.push_back(hosts[host].name);
    has_failed_login |= host_error == wire::HostError::none;
    outcome.report +=
        fmt::format("  {}: {}\n{}", host_label(hosts[host]), failure->cause, indented(failure->printed, "      | "));
    std::string remote = "true";
    if (host_error == wire::HostError::directory) remote = "ls -ld " + shell_word(reports[host].value().directory);
    if (status != exit_status::kLaunchFailure) {
      const std::string& program = reports[host].value().program;
      remote = fmt::format("cd {} && {} {}", shell_word(reports[host].value().directory),
                           program.find('/') == std::string::npos ? "which" : "ls -l", shell_word(program));
    }
    const bool was_local = reports[host] && reports[host].value().local;
    const std::string trial = was_local ? "" : job.plan.trial_command(hosts[host], remote);
    if (!trial.empty()) outcome.report += fmt::format("      try: {}\n", trial);
  }
  if (failing == 0) return outcome;
  // A program or a directory that no host has is the user's mistake.
  if (failing == std::ssize(hosts) && !has_failed_login) outcome.failed_hosts.clear();
  outcome.report = fmt::format(
      "{} of {} failed{}:\n{}", failing, counted(hosts.size(), "host"),
      timed_out ? fmt::format(" or did not answer within {} s (--start-timeout)", job.plan.start_timeout.count()) : "",
      outcome.report);
  return outcome;
}

JobOutcome nothing_started(JobOutcome outcome) {
  outcome.report.insert(0, "nothing was started, because ");
  return outcome;
}

JobOutcome too_few_slots(int ranks, int slots) {
  return {exit_status::kUsage, fmt::format("the job needs {} ranks, but --nproc-per-node counts only {} on its hosts",
                                           ranks, counted(slots, "slot"))};
}

std::string why_no_candidate(const wire::HostReport& report, const std::vector<std::string>& wanted) {
  std::vector<std::string> found;
  found.reserve(report.addresses.size());
  for (const InterfaceAddress& address : report.addresses) found.push_back(address.interface + " " + address.address);
  return fmt::format("no address of its own{}; it has {}",
                     wanted.empty() ? "" : " matches --network-interface " + printable(join(wanted, ",")),
                     found.empty() ? "none" : join(found, ", "));
}

std::string describe_path(const std::vector<Host>& hosts, const NetworkChoice::Path& path) {
  return fmt::format("{} cannot reach {} at {}: {}", host_label(hosts[path.from]), host_label(hosts[path.to]),
                     path.address, printable(path.error));
}

JobOutcome network_failed(const JobContext& job, const NetworkChoice::Outcome& outcome) {
  std::string report = "nothing was started, because the hosts cannot all reach each other:\n";
  for (const int host : outcome.without_candidate) {
    report += fmt::format("  {}: {}\n", job.hosts.label(host),
                          why_no_candidate(job.hosts.reports[host].value(), job.plan.interfaces));
  }
  for (const NetworkChoice::Path& path : outcome.broken)
    report += fmt::format("  {}\n", describe_path(job.hosts.entries, path));
  return {exit_status::kLaunchFailure,
          report +
              "Workers need TCP between the hosts on any port. --check-hosts tests every path; a host listed with "
              "address=IP is not probed."};
}

}  // namespace hvdrun
