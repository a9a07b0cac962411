#include "launcher/supervisor/job_ranks.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/text.hpp"
#include "launcher/supervisor/outcomes.hpp"
#include "launcher/supervisor/stalls/stall_reports.hpp"
#include "worker_runtime/protocol/error.hpp"

namespace hvdrun {
namespace {

/// A program that commits nothing has made progress if it has run for this long.
constexpr Seconds kHealthyRun{30};

}  // namespace

void JobRanks::launch(const HostShares& shares) {
  restarts_ = next_restart_count();
  const int first = shares.front().host;
  wire::JobMap map{.master_address = job_.hosts.addresses[first].address,
                   .master_port = job_.hosts.reports[first].value().master_port,
                   .generation = generations_,
                   .restarts = restarts_,
                   .has_survivors = worker_table_.has_survivors(),
                   .has_used_libhvd = has_used_libhvd_,
                   .pmix_error = pmix_error_among(shares)};
  if (!map.pmix_error.empty() && job_.plan.setup.controller == wire::Controller::mpi) {
    job_.log(action::Severity::notice, "warning: --mpi can start only MPICH programs, because " + map.pmix_error);
  } else if (!map.pmix_error.empty()) {
    job_.log(action::Severity::detail, "using Gloo, because " + map.pmix_error);
  }
  HostList list;
  HostReports reports;
  for (const HostSlots& share : shares) {
    Host host = job_.hosts.entries[share.host];
    host.slots = share.count;
    list.hosts.push_back(std::move(host));
    reports.push_back(job_.hosts.reports[share.host]);
    map.nodes.push_back({job_.hosts.node_names[share.host], share.count});
  }
  ++generations_;
  generation_.emplace(Placement(std::move(list), std::nullopt), job_.plan.limits, job_.now);
  std::vector<std::vector<int>> workers_by_host = worker_table_.assign_ranks(shares);
  launched_at_ = job_.now;
  commits_at_launch_ = commits_;
  has_finished_run_ = false;
  if (is_status_asked_) generation_->ask_status();
  if (are_stacks_asked_) generation_->ask_stacks();

  job_.add(launch_record(generation_->placement(), map.generation));
  job_.send(hosts(), std::move(map));
  send_launches(shares, std::move(workers_by_host), reports);
}

std::string JobRanks::pmix_error_among(const HostShares& shares) const {
  for (const HostSlots& share : shares) {
    const std::string& error = job_.hosts.reports[share.host].value().mpi_error;
    if (!error.empty())
      return fmt::format("{} cannot load PMIx: {}", job_.hosts.label(share.host), printable(error, 400));
  }
  return "";
}

void JobRanks::send_launches(const HostShares& shares, std::vector<std::vector<int>> workers_by_host,
                             const HostReports& reports) {
  const Placement& placement = generation().placement();
  const std::vector<bool> oversubscribed = oversubscribed_hosts(placement, reports);
  const std::optional<int> stdin_rank = job_.plan.stdin_rank;
  const std::optional<int> stdin_worker = stdin_rank ? worker_table_.assign_stdin(*stdin_rank) : std::nullopt;
  action::Launched launched{placement.rank_count()};
  for (const int position : placement.all_hosts()) {
    const int host = shares[position].host;
    const InterfaceAddress& address = job_.hosts.addresses[host];
    job_.log(action::Severity::detail, fmt::format("{} uses {} {} for {}", job_.hosts.label(host), address.interface,
                                                   address.address, counted(shares[position].count, "rank")));
    wire::Launch order{address, oversubscribed[position], position, std::move(workers_by_host[position])};
    for (const int worker : order.workers) {
      const int slot = worker_table_.slot_of(worker);
      order.worker_slots.push_back({slot, job_.plan.gpu_of(job_.hosts.entries[host], slot)});
    }
    if (stdin_worker && worker_table_.has(*stdin_worker, host)) {
      order.stdin_worker = stdin_worker;
      launched.input_host = host;
    }
    job_.send({host}, std::move(order));
    job_.links.launched(host);
  }
  job_.add(launched);
}

void JobRanks::advance() {
  if (!generation_) return;
  for (Action& action : generation_->advance()) {
    if (std::holds_alternative<action::ShowStatus>(action)) is_status_asked_ = false;
    if (std::holds_alternative<action::ShowStacks>(action)) are_stacks_asked_ = false;
    auto* send = std::get_if<action::Send>(&action);
    if (send == nullptr) {
      job_.add(std::move(action));
      continue;
    }
    for (int& host : send->hosts) host = worker_table_.shares()[host].host;
    // A host that has been lost and is back has no part in this generation.
    std::erase_if(send->hosts, [this](int host) { return !worker_table_.position_of(host); });
    if (const auto* done = std::get_if<wire::FenceDone>(&send->message)) note_fence(*done);
    job_.send(std::move(send->hosts), std::move(send->message));
  }
}

void JobRanks::note_fence(const wire::FenceDone& done) {
  if (done.name.ends_with(protocol::kSyncedBarrier)) {
    worker_table_.synced();
    unrecovered_failure_ = {};
    has_finished_run_ = false;
  } else if (done.name.ends_with(protocol::kFinishedBarrier)) {
    worker_table_.run_finished();
    has_finished_run_ = true;
  }
}

void JobRanks::set_time() {
  if (generation_ && generation_->is_healthy()) running_time_ += job_.now - last_time_;
  last_time_ = job_.now;
  if (generation_) generation_->set_time(job_.now);
}

void JobRanks::review() {
  if (!generation_) return;
  const std::vector<int> silent = job_.links.silent_for(4 * job_.plan.limits.keepalive());
  generation_->review(
      std::ranges::any_of(silent, [this](int host) { return worker_table_.position_of(host).has_value(); }));
}

void JobRanks::ask_status() {
  if (generation_) {
    is_status_asked_ = true;
    return generation_->ask_status();
  }
  const Placement& placement = job_.plan.placement;
  RankStatuses ranks;
  for (int rank = 0; rank < placement.rank_count(); ++rank) ranks.emplace_back(wire::RankStatus{rank});
  job_.add(action::ShowStatus{"starting", placement.hosts(), std::move(ranks)});
}

void JobRanks::ask_stacks() {
  if (!generation_) return job_.add(action::ShowStacks{"no rank runs yet"});
  are_stacks_asked_ = true;
  generation_->ask_stacks();
}

bool JobRanks::host_lost(int host, const LinkFailure& failure, bool is_cause) {
  const std::optional<int> position = worker_table_.position_of(host);
  if (position) generation().host_lost(*position, failure, is_cause);
  return position.has_value();
}

void JobRanks::on(int host, const wire::AgentKeepalive& keepalive) {
  job_.links.compare_clocks(host, keepalive.time);
  note_commit(keepalive.commit);
  if (const auto position = current_position(host)) generation().on(*position, keepalive);
}

void JobRanks::on(int host, const wire::LaunchConfirmed& entered) {
  std::optional<wire::HostReport>& report = job_.hosts.reports[host];
  if (report) report->master_port = entered.master_port;
  if (entered.generation != generations_ - 1) return;
  job_.links.confirm_launch(host);
  commits_at_launch_ = commits_;
}

void JobRanks::on(int host, const wire::SessionOpened& opened) {
  has_used_libhvd_ = true;
  if (const auto position = current_position(host)) generation().on(*position, opened);
}

void JobRanks::on(int host, const wire::WorkerEnteredElasticRun& run) {
  if (worker_table_.has(run.worker, host)) worker_table_.entered_run(run.worker, run.abilities);
}

std::optional<wire::RankEnded> JobRanks::rank_ended(int host, wire::RankEnded ended) {
  if (!worker_table_.has(ended.worker, host)) {
    // An agent that has failed still reports the ranks that it stops.
    if (!worker_table_.position_of(host)) return std::nullopt;
    throw protocol::ProtocolError(fmt::format("worker {} is not one of this host's", ended.worker));
  }
  note_commit(ended.commit);
  worker_table_.ended(ended.worker);
  const std::optional<int> rank = worker_table_.rank_of(ended.worker);
  if (!rank) {
    job_.add(exit_record(job_.hosts.entries[host].name, ended));
    return std::nullopt;
  }
  // The agent may not know the worker's new rank yet, and has then told the wrong generation that it has gone.
  ended.rank = *rank;
  const int position = worker_table_.position_of(host).value();
  if (job_.links.is_behind(host)) {
    ended.peer_loss.reset();
    generation().on(position, wire::Departure{*rank, 0, true});
  }
  generation().on(position, ended, job_.links.job_time(host, ended.time));
  return ended;
}

std::optional<int> JobRanks::current_position(int host) const {
  return job_.links.is_behind(host) ? std::nullopt : worker_table_.position_of(host);
}

std::vector<int> JobRanks::hosts() const {
  std::vector<int> hosts;
  for (const HostSlots& share : worker_table_.shares()) {
    if (worker_table_.position_of(share.host)) hosts.push_back(share.host);
  }
  return hosts;
}

void JobRanks::note_commit(const wire::CommitMark& commit) {
  commits_ = std::max(commits_, commit.stamp.commits);
  if (commit.stamp > newest_commit_.stamp) newest_commit_ = commit;
}

void JobRanks::report_goodput(bool has_failed) {
  const bool sees_commits = newest_commit_.stamp.is_agreed();
  if (!has_had_fault_ && !(has_failed && sees_commits && job_.plan.setup.has_checkpoints)) return;
  const double total = job_.now.count();
  const double kept = std::min(total, sees_commits ? newest_commit_.work_seconds : running_time_.count());
  const double percent = 100 * kept / total;
  job_.log(action::Severity::notice,
           sees_commits ? fmt::format("goodput {:.0f}%: {} of the job's {} went into steps that were kept", percent,
                                      duration_text(kept), duration_text(total))
                        : fmt::format("goodput at most {:.0f}%: ranks ran for {} of the job's {}. Without commits, "
                                      "hvdrun cannot see which steps were kept",
                                      percent, duration_text(kept), duration_text(total)));
  job_.add(action::LogEvent{
      "goodput", {{"share", kept / total}, {"kept_seconds", kept}, {"seconds", total}, {"is_exact", sees_commits}}});
}

bool JobRanks::has_made_progress() const {
  return worker_table_.are_commits_seen() ? commits_ > commits_at_launch_ : job_.now - launched_at_ >= kHealthyRun;
}

}  // namespace hvdrun
