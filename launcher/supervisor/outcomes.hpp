// The exit status and the words for each way in which a job can fail.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "launcher/hosts/placement.hpp"
#include "launcher/supervisor/actions.hpp"
#include "launcher/supervisor/startup/core_sharing.hpp"
#include "launcher/supervisor/startup/startup.hpp"

namespace hvdrun {

/// "exited with status 7", "was killed by SIGSEGV (signal 11)".
std::string fate_of(const wire::RankEnded& ended);

action::Record launch_record(const Placement& placement, int generation);
action::Record exit_record(const std::string& host, const wire::RankEnded& ended);

/// The report of these two ends with a line that names the rank, its host and its fate.
JobOutcome rank_failed(const Placement& placement, const wire::RankEnded& ended);
JobOutcome rank_aborted(const Placement& placement, const wire::RankAborted& aborted);

JobOutcome host_lost(const Placement& placement, int host, const LinkFailure& failure);

/// A shell command with which the user can see a host's failure for themselves; empty if there is none.
using TrialCommand = std::function<std::string(const Host& host, const std::string& remote_command)>;

/// Lists each failing host. Status 0 if there is none.
JobOutcome start_outcome(const std::vector<Host>& hosts,
                         const std::function<std::optional<LinkFailure>(int host)>& failure_of,
                         const HostReports& reports, const std::string& program, const TrialCommand& trial_command,
                         std::optional<Seconds> timeout);

std::string why_no_candidate(const wire::HostReport& report, const std::vector<std::string>& wanted);
std::string describe_path(const std::vector<Host>& hosts, const NetworkChoice::Path& path);
JobOutcome network_failed(const Placement& placement, const HostReports& reports, const NetworkChoice::Outcome& outcome,
                          const std::vector<std::string>& wanted);

}  // namespace hvdrun
