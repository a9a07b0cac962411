#include "launcher/supervisor/recruiter.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "common/text.hpp"

namespace hvdrun {
namespace {

/// For a host that may only be booting.
constexpr Seconds kLongestRetry{5};
constexpr std::size_t kObstaclesShown = 3;

}  // namespace

Recruiter::Recruiter(const JobPlan& plan, HostTable& table, const HostLinks& links)
    : plan_(plan), table_(table), links_(links), jitter_(plan.seed), standings_(table.size()) {
  for (int host = 0; host < table.size(); ++host)
    by_identity_[host_identity(table.entries[host].name, table.entries[host].port, plan.ssh_port)] = host;
}

void Recruiter::assume_ready() {
  const auto is_elsewhere = [this](const auto& report) {
    return report.value().network_id != table_.reports.front().value().network_id;
  };
  const bool is_proven = std::any_of(table_.reports.begin(), table_.reports.end(), is_elsewhere);
  for (Standing& standing : standings_) standing = {.stage = Stage::ready, .is_proven = is_proven};
}

void Recruiter::list(const std::vector<Host>& hosts, Actions& actions) {
  for (Standing& standing : standings_) standing.is_listed = false;
  std::vector<std::string> names;
  std::vector<int> slots;
  for (const Host& host : hosts) {
    const auto [known, is_new] =
        by_identity_.try_emplace(host_identity(host.name, host.port, plan_.ssh_port), table_.size());
    if (is_new) {
      table_.add(host);
      standings_.emplace_back();
    }
    table_.entries[known->second] = host;
    standings_[known->second].is_listed = true;
    names.push_back(host.name);
    slots.push_back(host.slots);
  }
  actions.emplace_back(action::Record{"hosts_listed", {{"hosts", names}, {"slots", slots}}});
}

void Recruiter::answered(int host) {
  if (standings_[host].stage == Stage::connecting) standings_[host].stage = Stage::answered;
}

void Recruiter::probes_open(int host, std::uint16_t port) {
  if (admission_) admission_->probes_open(host, port);
  if (path_check_) path_check_->probes_open(host, port);
}

void Recruiter::record(int from, const wire::ProbeResult& result, Seconds now) {
  if (admission_) admission_->record(from, result, now);
  if (path_check_) path_check_->record(from, result);
}

void Recruiter::failed(int host, const LinkFailure& failure, bool had_ranks, Seconds now, Actions& actions) {
  Standing& standing = standings_[host];
  const Stage stage = std::exchange(standing.stage, Stage::absent);
  if (stage == Stage::absent) return;
  if (admission_) {
    const std::vector<int> members = admission_->members();
    if (std::find(members.begin(), members.end(), host) != members.end()) abandon_admission(actions);
  }
  const Seconds retry = std::min(Seconds(0.1 * std::pow(2.0, standing.failed_attempts)), kLongestRetry);
  const bool may_be_booting = stage == Stage::connecting && failure.may_pass;
  const Seconds rest = may_be_booting ? retry : std::max(cool_down(standing, now), retry);
  standing.next_attempt = now + rest;
  standing.failure = failure;
  if (stage == Stage::ready) standing.failure->may_pass = true;
  // Once for each run of failures.
  ++standing.failed_attempts;
  if (standing.failed_attempts > 1 || !plan_.recovery.is_elastic) return;
  actions.emplace_back(action::Record{
      "host_rests", {{"host", table_.entries[host].name}, {"seconds", rest.count()}, {"message", failure.cause}}});
  if (had_ranks) return;
  actions.emplace_back(action::Say{
      action::Weight::notice, fmt::format("warning: cannot use {} for now: {}", table_.label(host), failure.cause)});
}

Seconds Recruiter::cool_down(Standing& standing, Seconds now) {
  const RecoveryRules& rules = plan_.recovery;
  if (now - standing.last_setback > 4 * rules.most_rest) standing.setbacks = 0;
  standing.last_setback = now;
  const double factor =
      std::pow(2.0, std::min(standing.setbacks, 30)) * std::uniform_real_distribution(1.0, 1.25)(jitter_);
  ++standing.setbacks;
  return std::min(factor * rules.least_rest, rules.most_rest);
}

void Recruiter::rest_slots(const std::vector<int>& hosts, Seconds now, Actions& actions) {
  // Ranks that fail together are one setback.
  std::map<int, Seconds> rests;
  for (const int host : hosts) {
    if (standings_[host].stage != Stage::ready || std::ssize(standings_[host].slot_rests) >= table_.entries[host].slots)
      continue;
    if (!rests.contains(host)) rests[host] = cool_down(standings_[host], now);
    standings_[host].slot_rests.push_back(now + rests[host]);
    actions.emplace_back(
        action::Record{"slot_rests", {{"host", table_.entries[host].name}, {"seconds", rests[host].count()}}});
  }
}

void Recruiter::end_slot_rests() {
  for (Standing& standing : standings_) standing.slot_rests.clear();
}

std::optional<std::vector<PathCheck::CutOff>> Recruiter::check_paths(const std::vector<int>& hosts, Seconds now,
                                                                     Actions& actions) {
  abandon_admission(actions);
  auto outcome = (path_check_ ? *path_check_ : path_check_.emplace(table_, hosts, now, actions)).advance(now, actions);
  if (outcome) path_check_.reset();
  return outcome;
}

void Recruiter::advance(const std::set<int>& needed, Seconds now, Actions& actions) {
  for (int host = 0; host < table_.size(); ++host) {
    Standing& standing = standings_[host];
    std::erase_if(standing.slot_rests, [now](Seconds end) { return end <= now; });
    if (standing.stage == Stage::connecting && now >= standing.attempt_began + plan_.start_timeout) {
      failed(host, {standing.awaited.empty() ? "no answer" : standing.awaited, true}, false, now, actions);
      drop(host, actions);
    }
    const bool is_idle = !admission_ && standing.stage != Stage::absent && !needed.contains(host);
    if (is_idle && !standing.is_listed) drop(host, actions);
  }
  for (bool is_concluded = true; is_concluded;) {
    if (!admission_ && !path_check_) begin_admission(now, actions);
    const auto outcome = admission_ ? admission_->advance(now, actions) : std::nullopt;
    if (outcome) conclude_admission(*outcome, now, actions);
    is_concluded = outcome.has_value();
  }
  connect_due_hosts(now, actions);
  find_next_deadline(now);
}

void Recruiter::find_next_deadline(Seconds now) {
  next_deadline_ = admission_ ? admission_->next_deadline() : kNever;
  for (const Standing& standing : standings_) {
    const auto consider = [&](Seconds time) { next_deadline_ = std::min(next_deadline_, time > now ? time : kNever); };
    for (const Seconds end : standing.slot_rests) consider(end);
    if (standing.stage == Stage::absent && standing.is_listed) consider(standing.next_attempt);
    if (standing.stage == Stage::connecting) consider(standing.attempt_began + plan_.start_timeout);
    if (standing.stage == Stage::connecting || standing.stage == Stage::answered) {
      consider(standing.attempt_began + kSettlingTime);
    }
  }
}

void Recruiter::connect_due_hosts(Seconds now, Actions& actions) {
  auto fresh =
      static_cast<std::size_t>(std::count_if(standings_.begin(), standings_.end(), [now](const Standing& standing) {
        return standing.stage == Stage::connecting && now < standing.attempt_began + kSettlingTime;
      }));
  for (const int host : hosts_at(Stage::absent)) {
    Standing& standing = standings_[host];
    if (!standing.is_listed || standing.next_attempt > now || links_[host] != LinkState::closed) continue;
    if (fresh >= plan_.max_logins) return;
    ++fresh;
    standing.stage = Stage::connecting;
    standing.attempt_began = now;
    standing.is_proven = standing.probes_alone = standing.was_blamed = false;
    standing.awaited.clear();
    table_.reports[host].reset();
    actions.emplace_back(action::Connect{host});
  }
}

void Recruiter::begin_admission(Seconds now, Actions& actions) {
  std::vector<int> newcomers = hosts_at(Stage::answered);
  if (newcomers.empty()) return;
  const auto turn_of = [this](int host) {
    return std::pair(standings_[host].probes_alone, standings_[host].was_blamed);
  };
  std::stable_sort(newcomers.begin(), newcomers.end(), [&](int a, int b) { return turn_of(a) < turn_of(b); });
  const auto alone =
      std::find_if(newcomers.begin(), newcomers.end(), [this](int host) { return standings_[host].probes_alone; });
  newcomers.erase(std::max(alone, newcomers.begin() + 1), newcomers.end());

  // Hosts that are not proven are all one machine, and may be using its loopback.
  std::vector<int> anchors = hosts_at(Stage::ready);
  std::vector<int> proven = anchors;
  std::erase_if(proven, [this](int host) { return !standings_[host].is_proven; });
  // By chance, so that one anchor with a fault does not keep every newcomer out.
  if (!proven.empty()) anchors = {proven[jitter_() % proven.size()]};
  admission_.emplace(table_, std::move(newcomers), std::move(anchors), !proven.empty(), plan_.interfaces, now, actions);
}

/// The newcomers keep listening, for the next one.
void Recruiter::abandon_admission(Actions& actions) {
  if (admission_) actions.emplace_back(action::Send{admission_->anchors(), wire::CloseProbes{}});
  admission_.reset();
}

void Recruiter::conclude_admission(const NetworkChoice::Outcome& outcome, Seconds now, Actions& actions) {
  const std::vector<int> newcomers = admission_.value().newcomers();
  std::vector<int> members = admission_.value().members();
  const bool proves = admission_.value().proves();
  admission_.reset();
  if (outcome.works()) {
    for (const int host : members) {
      table_.addresses[host] = outcome.chosen[host];
      Standing& standing = standings_[host];
      standing.stage = Stage::ready;
      standing.is_proven = proves;
      standing.failed_attempts = 0;
      standing.failure.reset();
    }
  } else {
    for (const int host : newcomers) standings_[host].probes_alone = true;
    for (const NetworkChoice::Path& path : outcome.broken) standings_[path.to].was_blamed = true;
    members.resize(members.size() - newcomers.size());
  }
  actions.emplace_back(action::Send{members, wire::CloseProbes{}});
  if (outcome.works() || newcomers.size() > 1) return;
  const int host = newcomers.front();
  const std::string cause =
      outcome.broken.empty()
          ? fmt::format("{} has {}", table_.label(outcome.without_candidate.front()),
                        why_no_candidate(table_.reports[outcome.without_candidate.front()].value(), plan_.interfaces))
          : describe_path(table_.entries, outcome.broken.front());
  failed(host, {cause}, false, now, actions);
  drop(host, actions);
}

/// The agent of a host without ranks clears up by itself.
void Recruiter::drop(int host, Actions& actions) {
  standings_[host].stage = Stage::absent;
  actions.emplace_back(action::Disconnect{host});
}

std::vector<int> Recruiter::hosts_at(Stage stage) const {
  std::vector<int> hosts;
  for (int host = 0; host < std::ssize(standings_); ++host) {
    if (standings_[host].stage == stage) hosts.push_back(host);
  }
  return hosts;
}

HostShares Recruiter::offers() const {
  HostShares offers;
  for (const int host : hosts_at(Stage::ready)) {
    const int slots = table_.entries[host].slots - static_cast<int>(standings_[host].slot_rests.size());
    if (standings_[host].is_listed && slots > 0) offers.push_back({host, slots});
  }
  return offers;
}

int Recruiter::listed_slots(bool hopeful) const {
  HostShares shares;
  for (int host = 0; host < table_.size(); ++host) {
    const Standing& standing = standings_[host];
    const bool is_hopeless = standing.failure && !standing.failure->may_pass;
    if (standing.is_listed && !(hopeful && is_hopeless)) shares.push_back({host, table_.entries[host].slots});
  }
  return total_of(shares);
}

bool Recruiter::is_settling(Seconds now) const {
  return std::any_of(standings_.begin(), standings_.end(), [now](const Standing& standing) {
    const bool is_on_its_way = standing.stage == Stage::connecting || standing.stage == Stage::answered;
    return is_on_its_way && standing.failed_attempts == 0 && now < standing.attempt_began + kSettlingTime;
  });
}

std::optional<LinkFailure> Recruiter::failure_of(int host) const {
  const Standing& standing = standings_[host];
  if (!standing.is_listed || standing.stage == Stage::ready) return std::nullopt;
  return standing.failure.value_or(LinkFailure{standing.awaited.empty() ? "no answer yet" : standing.awaited});
}

std::string Recruiter::obstacles(Seconds now) const {
  std::vector<std::string> found;
  for (int host = 0; host < table_.size(); ++host) {
    const std::vector<Seconds>& rests = standings_[host].slot_rests;
    if (const auto failure = failure_of(host)) {
      found.push_back(fmt::format("{}: {}", table_.label(host), failure->cause));
    } else if (!rests.empty() && is_listed(host)) {
      found.push_back(fmt::format("{}: {} cooling down for {:.0f} s more", table_.label(host),
                                  counted(rests.size(), "slot"),
                                  (*std::max_element(rests.begin(), rests.end()) - now).count()));
    }
  }
  if (found.size() <= kObstaclesShown) return join(found, "; ");
  return fmt::format("{}; and {} more", join(std::span(found).first(kObstaclesShown), "; "),
                     found.size() - kObstaclesShown);
}

}  // namespace hvdrun
