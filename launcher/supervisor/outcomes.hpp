// The exit status and the message for each way in which a job can fail.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "launcher/supervisor/job_context.hpp"

namespace hvdrun {

/// "exited with status 7", "was killed by SIGSEGV (signal 11)".
std::string describe_exit(const wire::RankEnded& ended);

action::LogEvent launch_record(const Placement& placement, int generation);
action::LogEvent exit_record(const std::string& host, const wire::RankEnded& ended);

/// The report of these two ends with a line that names the rank, its host and how it ended.
JobOutcome rank_failed(const Placement& placement, const wire::RankEnded& ended);
JobOutcome rank_aborted(const Placement& placement, const wire::RankAborted& aborted);

JobOutcome host_lost(const Placement& placement, int host, const LinkFailure& failure);

/// Lists each failing host. Status 0 if there is none.
JobOutcome start_outcome(const JobContext& job, const std::function<std::optional<LinkFailure>(int host)>& failure_of,
                         bool timed_out);

/// The job's outcome for a start_outcome() that is a failure.
JobOutcome nothing_started(JobOutcome outcome);

/// Once the hosts have counted them.
JobOutcome too_few_slots(int ranks, int slots);

std::string why_no_candidate(const wire::HostReport& report, const std::vector<std::string>& wanted);
std::string describe_path(const std::vector<Host>& hosts, const NetworkChoice::Path& path);
JobOutcome network_failed(const JobContext& job, const NetworkChoice::Outcome& outcome);

}  // namespace hvdrun
