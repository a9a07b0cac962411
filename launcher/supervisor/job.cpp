#include "launcher/supervisor/job.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>

#include "common/ip_address.hpp"
#include "common/overloaded.hpp"
#include "common/text.hpp"
#include "launcher/base/exit_status.hpp"
#include "launcher/supervisor/outcomes.hpp"
#include "worker_runtime/protocol/error.hpp"

namespace hvdrun {
namespace {

using action::Severity;

/// Frequent events that cannot change the usable slots, and so need no review of the hosts.
bool is_routine(const Event& event) {
  const auto* received = std::get_if<event::Received>(&event);
  if (received == nullptr) {
    return std::holds_alternative<event::Heard>(event) || std::holds_alternative<event::Installing>(event) ||
           std::holds_alternative<event::Copying>(event);
  }
  return std::holds_alternative<wire::AgentKeepalive>(received->message) ||
         std::holds_alternative<wire::RankStarted>(received->message) ||
         std::holds_alternative<protocol::StoreEntry>(received->message) ||
         std::holds_alternative<protocol::StoreQuery>(received->message);
}

void check_addresses(const wire::HostReport& report) {
  for (const InterfaceAddress& own : report.addresses) {
    const bool is_address = own.address.find_first_not_of("0123456789abcdef.:") == std::string::npos;
    if (!is_address || !Subnet::parse(own.address)) {
      throw protocol::ProtocolError(fmt::format("the address {} is not numeric", quote(own.address)));
    }
  }
}

}  // namespace

Job::Job(const JobPlan& plan) : job_(plan), next_keepalive_(plan.limits.keepalive()), job_deadline_(plan.limits.job) {
  if (!plan.recovery.is_elastic) {
    phase_.emplace<ConnectingPhase>(job_);
    return;
  }
  recovery_.emplace(job_, ranks_);
  enter(ToReconfiguring{});
  if (plan.recovery.has_discovery) on(event::Listed{plan.listed});
}

Actions Job::handle(const Event& event, Seconds now) {
  if (in<DonePhase>() != nullptr) return {};
  job_.now = now;
  job_.links.advance_to(now);
  ranks_.set_time();
  std::visit([this](const auto& kind) { on(kind); }, event);
  advance(!is_routine(event));
  Actions actions = job_.take_actions();
  if (const auto* reconfiguring = in<ReconfiguringPhase>()) {
    for (Action& action : actions) {
      if (auto* status = std::get_if<action::ShowStatus>(&action)) status->shortage = reconfiguring->shortage();
    }
  }
  return actions;
}

Seconds Job::next_deadline() const {
  if (std::holds_alternative<DonePhase>(phase_)) return kNever;
  return std::min({next_keepalive_, job_deadline_, ranks_.next_deadline(), phase_deadline()});
}

Seconds Job::phase_deadline() const {
  const Seconds own = std::visit([](const auto& phase) { return phase.next_deadline(); }, phase_);
  if (!recovery_ || std::holds_alternative<EndingPhase>(phase_)) return own;
  // What comes due for the pool, or while reconfiguring, is only acted on in a review.
  const Seconds review = recovery_->review_due();
  if (review == kNever) return std::min(own, recovery_->pool().next_deadline());
  return std::holds_alternative<RunningPhase>(phase_) ? std::min(own, review) : review;
}

void Job::enter(Transition transition) {
  if (!transition) return;
  const Overloaded enter_phase{[this](ToProbing& next) { phase_.emplace<ProbingPhase>(job_, std::move(next)); },
                               [this](ToRunning& next) {
                                 if (!recovery_ && job_.plan.recovery.can_recover()) {
                                   recovery_.emplace(job_, ranks_);
                                   recovery_->pool().assume_ready();
                                 }
                                 start_progress_.clear();
                                 ranks_.launch(next.shares);
                                 phase_.emplace<RunningPhase>(job_, ranks_, recovery_ ? &*recovery_ : nullptr);
                               },
                               [this](ToReconfiguring& next) {
                                 phase_.emplace<ReconfiguringPhase>(job_, ranks_, recovery_.value(), std::move(next));
                               },
                               [this](ToEnding& next) {
                                 job_deadline_ = kNever;
                                 phase_.emplace<EndingPhase>(job_, ranks_, std::move(next));
                               }};
  std::visit(enter_phase, *transition);
}

void Job::advance(bool may_change_hosts) {
  // Computed first, because the steps below move the deadlines.
  const bool is_deadline = job_.now >= std::min(next_keepalive_, phase_deadline());
  if (job_.now >= next_keepalive_) keep_links_alive();
  if (job_.now >= job_deadline_) enforce_job_timeout();
  if (auto* connecting = in<ConnectingPhase>()) enter(connecting->advance());
  if (auto* probing = in<ProbingPhase>()) enter(probing->advance());
  ranks_.advance();
  if (auto* running = in<RunningPhase>()) enter(running->advance());
  if (recovery_ && in<EndingPhase>() == nullptr) review_hosts(may_change_hosts || is_deadline);
  auto* ending = in<EndingPhase>();
  if (ending == nullptr || !ending->is_over()) return;
  ending->finish();
  phase_.emplace<DonePhase>();
}

void Job::keep_links_alive() {
  const Timeouts& limits = job_.plan.limits;
  next_keepalive_ = job_.now + limits.keepalive();
  for (const int host : job_.links.silent_for(limits.host)) {
    if (auto* ending = in<EndingPhase>()) ending->host_timed_out(host);
    const double seconds = limits.host.count();
    on(event::Closed{host, {fmt::format("it has not answered for {} s (--host-timeout)", seconds), true, "", seconds}});
  }
  job_.send_to_all(wire::DriverKeepalive{is_suspended_});
  ranks_.review();
}

void Job::take_counted_slots(int host) {
  job_.hosts.apply_counted_slots(host);
  if (!job_.plan.unsized_recovery || ranks_.generations() > 0) return;
  int slots = 0;
  for (int other = 0; other < job_.hosts.size(); ++other) {
    if (recovery_ && !recovery_->pool().is_listed(other)) continue;
    slots = std::min(slots + job_.hosts.entries[other].slots, kMaxRanks);
  }
  job_.recovery = *job_.plan.unsized_recovery;
  job_.recovery.size_for(slots);
}

void Job::enforce_job_timeout() {
  const std::string report =
      fmt::format("the job has reached its limit of {} s (--job-timeout)", job_.plan.limits.job.count());
  job_.add(action::LogEvent{"job_timeout", {{"culprits", std::vector<int>()}, {"message", report}}});
  if (in<RunningPhase>() != nullptr) job_.log(Severity::notice, report + "; stopping it");
  enter(ToEnding{wire::Ending::stop, {exit_status::kTimeout, report}});
}

void Job::review_hosts(bool may_have_changed) {
  Recovery& recovery = recovery_.value();
  if (may_have_changed || in<ReconfiguringPhase>() != nullptr) recovery.request_review();
  if (job_.now < recovery.review_due()) return;
  const bool is_checking_paths = path_check() != nullptr;
  recovery.pool().advance(!is_checking_paths);
  if (auto* running = in<RunningPhase>()) enter(running->consider_resize());
  if (auto* reconfiguring = in<ReconfiguringPhase>()) enter(reconfiguring->advance());
  ranks_.advance();
  recovery.end_review();
}

PathCheck* Job::path_check() {
  auto* running = in<RunningPhase>();
  return running != nullptr ? running->path_check() : nullptr;
}

void Job::host_failed(int host, const LinkFailure& failure) {
  if (auto* connecting = in<ConnectingPhase>()) return connecting->host_failed(host, failure);
  if (in<ProbingPhase>() != nullptr) {
    return enter(ToEnding{wire::Ending::stop, host_lost(job_.plan.placement, host, failure)});
  }
  const bool had_ranks = ranks_.host_lost(host, failure);
  if (recovery_) recovery_->pool().failed(host, failure, had_ranks && in<RunningPhase>() != nullptr);
}

void Job::on(const event::Awaiting& awaiting) {
  if (auto* connecting = in<ConnectingPhase>()) connecting->awaiting(awaiting.host, awaiting.cause);
  if (recovery_) recovery_->pool().awaiting(awaiting.host, awaiting.cause);
}

void Job::on(const event::Greeted& greeted) {
  const int host = greeted.host;
  if (job_.links[host] != LinkState::opening) return;
  job_.links.set(host, LinkState::open);
  on(event::Awaiting{host, "the agent started, but has not finished looking at the host; is a file system hanging?"});
  const Host& entry = job_.hosts.entries[host];
  job_.send({host}, job_.plan.setup);
  if (is_suspended_) job_.send({host}, wire::DriverKeepalive{.suspending = true});
  job_.send({host},
            wire::HostSetup{host, entry.name, job_.hosts.node_names[host],
                            entry.wdir.empty() ? job_.plan.directory : entry.wdir, greeted.local, entry.slot_count});
}

void Job::on(const event::Received& received) {
  if (job_.links[received.host] != LinkState::open) return;
  job_.links.heard(received.host);
  if (auto* ending = in<EndingPhase>()) {
    ending->host_answers(received.host);
    if (!std::holds_alternative<wire::AgentKeepalive>(received.message)) ending->note_progress();
  }
  try {
    std::visit([&](const auto& message) { on(received.host, message); }, received.message);
  } catch (const protocol::ProtocolError& error) {
    on(event::Closed{received.host, {fmt::format("its agent broke the protocol: {}", error.what())}});
  }
}

void Job::on(const event::Heard& heard) {
  job_.links.heard(heard.host);
  if (auto* ending = in<EndingPhase>()) ending->note_progress();
}

void Job::on(const event::Copying& copying) {
  on(event::Heard{copying.host});
  if (job_.hosts.reports[copying.host]) return;
  on(event::Awaiting{copying.host, "it is still copying the job's files"});
  if (auto* connecting = in<ConnectingPhase>()) connecting->copying();
  note_copying(copying.host);
}

void Job::note_copying(int host) {
  constexpr int kMaxCopies = 3;
  StartProgress& progress = start_progress_[host];
  if (!std::exchange(progress.is_present_link_counted, true)) ++progress.links_with_copy;
  if (progress.links_with_copy <= kMaxCopies) job_.start_deadline = job_.now + job_.plan.start_timeout;
  if (recovery_) recovery_->pool().copying(host);
}

void Job::on(const event::Closed& closed) {
  start_progress_[closed.host].is_present_link_counted = false;
  const LinkState before = job_.links[closed.host];
  job_.disconnect(closed.host);
  if (before == LinkState::closed || before == LinkState::leaving) return;
  if (auto* ending = in<EndingPhase>()) return ending->link_closed(closed.host, closed.failure);
  host_failed(closed.host, closed.failure);
}

void Job::on(const event::Listed& listed) {
  if (recovery_ && in<EndingPhase>() == nullptr) recovery_->pool().list(listed.hosts);
}

void Job::on(const event::StopSignal& signal) {
  const std::string name = signal_name(signal.number);
  const bool is_ctrl_c = signal.number == SIGINT;
  job_.add(action::LogEvent{"signal", {{"signal", name}}});
  if (auto* ending = in<EndingPhase>()) {
    // Not on a second SIGTERM: tools such as timeout(1) send one to the process and one to its group.
    if (is_ctrl_c) ending->kill_ranks();
    return;
  }
  if (ranks_.generations() > 0 && ranks_.generation().has_running_ranks()) {
    job_.log(Severity::notice, fmt::format("got {}; the ranks have {} s to stop{}", name, job_.plan.setup.grace_seconds,
                                           is_ctrl_c ? ", or press Ctrl-C again" : ""));
  }
  enter(ToEnding{is_ctrl_c ? wire::Ending::interrupt : wire::Ending::stop,
                 {exit_status::for_signal(signal.number), fmt::format("the job was stopped by {}", name)}});
}

void Job::on(const event::UserSignal& signal) {
  const std::string name = signal_name(signal.number);
  job_.add(action::LogEvent{"signal", {{"signal", name}}});
  if (ranks_.generations() > 0) return job_.send_to_all(wire::ForwardSignal{signal.number});
  job_.log(Severity::notice, fmt::format("got {}, but no rank runs yet to pass it on to", name));
}

void Job::on(const event::Suspending& /*suspending*/) {
  job_.add(action::LogEvent{"suspend"});
  job_.send_to_all(wire::DriverKeepalive{.suspending = true});
  is_suspended_ = true;
}

void Job::on(const event::Resumed& resumed) {
  job_.add(action::LogEvent{"resume", {{"seconds", resumed.absence.count()}}});
  is_suspended_ = false;
  job_.send_to_all(wire::DriverKeepalive{});
  // The ranks ran on in that time.
  job_deadline_ -= resumed.absence;
}

void Job::on(const event::Checkpointing& /*writing*/) {
  if (auto* ending = in<EndingPhase>()) ending->note_progress();
}

void Job::on(const event::DriverFailed& failed) {
  if (auto* ending = in<EndingPhase>()) return ending->driver_failed(failed.outcome);
  enter(ToEnding{wire::Ending::stop, failed.outcome});
}

void Job::on(int host, const wire::HostReport& report) {
  if (job_.hosts.reports[host]) throw protocol::ProtocolError("a second report");
  check_addresses(report);
  auto* connecting = in<ConnectingPhase>();
  if (connecting == nullptr && (!recovery_ || in<EndingPhase>() != nullptr)) return;
  job_.hosts.reports[host] = report;
  if (!std::exchange(start_progress_[host].has_answered, true))
    job_.start_deadline = job_.now + job_.plan.start_timeout;
  const std::string label = job_.hosts.label(host);
  job_.log(Severity::detail, fmt::format("{} has answered after {:.3f} s", label, job_.now.count()));
  const std::string& given = job_.hosts.entries[host].address;
  if (!given.empty() && std::ranges::count(report.addresses, given, &InterfaceAddress::address) == 0) {
    job_.log(Severity::notice, fmt::format("warning: no interface of {} has its address={}", label, given));
  }
  if (report.lacks_python && !has_warned_of_python_) {
    has_warned_of_python_ = true;
    job_.log(Severity::notice, fmt::format("warning: {} has no {}, so it uses its python3, as does any such host",
                                           label, printable(job_.plan.setup.python)));
  }
  take_counted_slots(host);
  if (connecting != nullptr) return connecting->answered(host, report);
  if (report.host_error == wire::HostError::none) return recovery_->pool().answered(host);
  on(event::Closed{host, {report.host_error_text}});
}

void Job::on(int host, const wire::ProbesOpen& open) {
  if (recovery_) recovery_->pool().probes_open(host, open.port);
  if (PathCheck* check = path_check()) check->probes_open(host, open.port);
}

void Job::on(int host, const wire::ProbeResult& result) {
  if (auto* probing = in<ProbingPhase>()) probing->record(host, result);
  if (recovery_) recovery_->pool().record(host, result);
  if (PathCheck* check = path_check()) check->record(host, result);
}

void Job::on(int host, const wire::RankEnded& ended) {
  const std::optional<wire::RankEnded> as_rank = ranks_.rank_ended(host, ended);
  auto* reconfiguring = in<ReconfiguringPhase>();
  if (!as_rank || reconfiguring == nullptr || !ended.failed() || ranks_.workers().is_retiring(ended.worker)) return;
  enter(reconfiguring->worker_failed(host, *as_rank));
}

void Job::on(int host, const wire::Rejoining& rejoining) {
  if (auto* running = in<RunningPhase>()) enter(running->rank_rejoins(host, rejoining));
}

void Job::on(int host, const wire::AgentFailed& failed) {
  if (in<EndingPhase>() != nullptr) return;
  if (ranks_.workers().needed_hosts().contains(host)) {
    job_.links.set_stop_deadline(host, job_.now + Seconds(job_.plan.setup.grace_seconds) + EndingPhase::kShutdownSlack);
  }
  host_failed(host, {printable(failed.reason, 1000)});
}

void Job::on(int host, const wire::StandbyReport& report) {
  constexpr std::array kOutcomes = {"ready", "used", "cold"};
  const std::string reason = printable(report.reason, 400);
  job_.add(action::LogEvent{"standby",
                            {{"host", job_.hosts.entries[host].name},
                             {"outcome", std::string(kOutcomes.at(static_cast<std::size_t>(report.outcome)))},
                             {"message", reason}}});
  if (report.outcome != wire::StandbyReport::Outcome::cold || has_warned_of_standby_) return;
  has_warned_of_standby_ = true;
  job_.log(Severity::notice,
           fmt::format("warning: --standby cannot serve {}, so ranks start cold: {}", job_.hosts.label(host), reason));
}

void Job::on(int host, const wire::HostLeaving& /*leaving*/) {
  if (!recovery_ || in<EndingPhase>() != nullptr) return;
  ranks_.note_fault();
  recovery_->pool().leaving(host);
}

void Job::on(int host, const wire::ShutdownDone& /*done*/) {
  job_.links.set(host, LinkState::leaving);
  if (in<EndingPhase>() == nullptr) host_failed(host, {"its agent left unasked"});
}

}  // namespace hvdrun
