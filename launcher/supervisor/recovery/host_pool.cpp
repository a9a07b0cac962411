#include "launcher/supervisor/recovery/host_pool.hpp"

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

HostPool::HostPool(const JobPlan& plan, HostTable& table, const HostLinks& links)
    : plan_(plan), table_(table), links_(links), jitter_(plan.seed), host_states_(table.size()) {
  for (int host = 0; host < table.size(); ++host)
    by_identity_[host_identity(table.entries[host].name, table.entries[host].port, plan.ssh_port)] = host;
}

void HostPool::assume_ready() {
  const auto is_elsewhere = [this](const auto& report) {
    return report.value().network_id != table_.reports.front().value().network_id;
  };
  const bool is_proven = std::any_of(table_.reports.begin(), table_.reports.end(), is_elsewhere);
  for (HostState& host_state : host_states_) host_state = {.stage = Stage::ready, .is_proven = is_proven};
}

void HostPool::list(const std::vector<Host>& hosts, Actions& actions) {
  for (HostState& host_state : host_states_) host_state.is_listed = false;
  std::vector<std::string> names;
  std::vector<int> slots;
  for (const Host& host : hosts) {
    const auto [known, is_new] =
        by_identity_.try_emplace(host_identity(host.name, host.port, plan_.ssh_port), table_.size());
    if (is_new) {
      table_.add(host);
      host_states_.emplace_back();
    }
    table_.entries[known->second] = host;
    host_states_[known->second].is_listed = true;
    names.push_back(host.name);
    slots.push_back(host.slots);
  }
  actions.emplace_back(action::Record{"hosts_listed", {{"hosts", names}, {"slots", slots}}});
}

void HostPool::answered(int host) {
  if (host_states_[host].stage == Stage::connecting) host_states_[host].stage = Stage::answered;
}

void HostPool::probes_open(int host, std::uint16_t port) {
  if (admission_) admission_->probes_open(host, port);
  if (path_check_) path_check_->probes_open(host, port);
}

void HostPool::record(int from, const wire::ProbeResult& result, Seconds now) {
  if (admission_) admission_->record(from, result, now);
  if (path_check_) path_check_->record(from, result);
}

void HostPool::failed(int host, const LinkFailure& failure, bool had_ranks, Seconds now, Actions& actions) {
  HostState& host_state = host_states_[host];
  const Stage stage = std::exchange(host_state.stage, Stage::absent);
  if (stage == Stage::absent) return;
  if (admission_) {
    const std::vector<int> members = admission_->members();
    if (std::find(members.begin(), members.end(), host) != members.end()) abandon_admission(actions);
  }
  const Seconds retry = std::min(Seconds(0.1 * std::pow(2.0, host_state.failed_attempts)), kLongestRetry);
  const bool may_be_booting = stage == Stage::connecting && failure.may_pass;
  const Seconds cooldown = may_be_booting ? retry : std::max(cool_down(host_state, now), retry);
  host_state.next_attempt = now + cooldown;
  host_state.failure = failure;
  if (stage == Stage::ready) host_state.failure->may_pass = true;
  // Once for each run of failures.
  ++host_state.failed_attempts;
  if (host_state.failed_attempts > 1 || !plan_.recovery.is_elastic) return;
  actions.emplace_back(action::Record{
      "host_rests", {{"host", table_.entries[host].name}, {"seconds", cooldown.count()}, {"message", failure.cause}}});
  if (had_ranks) return;
  actions.emplace_back(action::Say{
      action::Severity::notice, fmt::format("warning: cannot use {} for now: {}", table_.label(host), failure.cause)});
}

Seconds HostPool::cool_down(HostState& host_state, Seconds now) {
  const RecoveryRules& rules = plan_.recovery;
  if (now - host_state.last_setback > 4 * rules.max_cooldown) host_state.setbacks = 0;
  host_state.last_setback = now;
  const double factor =
      std::pow(2.0, std::min(host_state.setbacks, 30)) * std::uniform_real_distribution(1.0, 1.25)(jitter_);
  ++host_state.setbacks;
  return std::min(factor * rules.min_cooldown, rules.max_cooldown);
}

void HostPool::cool_down_slots(const std::vector<int>& hosts, Seconds now, Actions& actions) {
  // Ranks that fail together are one summary.
  std::map<int, Seconds> cooldowns;
  for (const int host : hosts) {
    if (host_states_[host].stage != Stage::ready ||
        std::ssize(host_states_[host].slot_cooldowns) >= table_.entries[host].slots)
      continue;
    if (!cooldowns.contains(host)) cooldowns[host] = cool_down(host_states_[host], now);
    host_states_[host].slot_cooldowns.push_back(now + cooldowns[host]);
    actions.emplace_back(
        action::Record{"slot_rests", {{"host", table_.entries[host].name}, {"seconds", cooldowns[host].count()}}});
  }
}

void HostPool::end_slot_cooldowns() {
  for (HostState& host_state : host_states_) host_state.slot_cooldowns.clear();
}

std::optional<std::vector<PathCheck::CutOff>> HostPool::check_paths(const std::vector<int>& hosts, Seconds now,
                                                                    Actions& actions) {
  abandon_admission(actions);
  auto outcome = (path_check_ ? *path_check_ : path_check_.emplace(table_, hosts, now, actions)).advance(now, actions);
  if (outcome) path_check_.reset();
  return outcome;
}

void HostPool::advance(const std::set<int>& needed, Seconds now, Actions& actions) {
  for (int host = 0; host < table_.size(); ++host) {
    HostState& host_state = host_states_[host];
    std::erase_if(host_state.slot_cooldowns, [now](Seconds end) { return end <= now; });
    if (host_state.stage == Stage::connecting && now >= host_state.attempt_began + plan_.start_timeout) {
      failed(host, {host_state.awaited.empty() ? "no answer" : host_state.awaited, true}, false, now, actions);
      drop(host, actions);
    }
    const bool is_idle = !admission_ && host_state.stage != Stage::absent && !needed.contains(host);
    if (is_idle && !host_state.is_listed) drop(host, actions);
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

void HostPool::find_next_deadline(Seconds now) {
  next_deadline_ = admission_ ? admission_->next_deadline() : kNever;
  for (const HostState& host_state : host_states_) {
    const auto consider = [&](Seconds time) { next_deadline_ = std::min(next_deadline_, time > now ? time : kNever); };
    for (const Seconds end : host_state.slot_cooldowns) consider(end);
    if (host_state.stage == Stage::absent && host_state.is_listed) consider(host_state.next_attempt);
    if (host_state.stage == Stage::connecting) consider(host_state.attempt_began + plan_.start_timeout);
    if (host_state.stage == Stage::connecting || host_state.stage == Stage::answered) {
      consider(host_state.attempt_began + kSettlingTime);
    }
  }
}

void HostPool::connect_due_hosts(Seconds now, Actions& actions) {
  auto fresh = static_cast<std::size_t>(
      std::count_if(host_states_.begin(), host_states_.end(), [now](const HostState& host_state) {
        return host_state.stage == Stage::connecting && now < host_state.attempt_began + kSettlingTime;
      }));
  for (const int host : hosts_at(Stage::absent)) {
    HostState& host_state = host_states_[host];
    if (!host_state.is_listed || host_state.next_attempt > now || links_[host] != LinkState::closed) continue;
    if (fresh >= plan_.max_logins) return;
    ++fresh;
    host_state.stage = Stage::connecting;
    host_state.attempt_began = now;
    host_state.is_proven = host_state.probes_alone = host_state.was_blamed = false;
    host_state.awaited.clear();
    table_.reports[host].reset();
    actions.emplace_back(action::Connect{host});
  }
}

void HostPool::begin_admission(Seconds now, Actions& actions) {
  std::vector<int> newcomers = hosts_at(Stage::answered);
  if (newcomers.empty()) return;
  const auto turn_of = [this](int host) {
    return std::pair(host_states_[host].probes_alone, host_states_[host].was_blamed);
  };
  std::stable_sort(newcomers.begin(), newcomers.end(), [&](int a, int b) { return turn_of(a) < turn_of(b); });
  const auto alone =
      std::find_if(newcomers.begin(), newcomers.end(), [this](int host) { return host_states_[host].probes_alone; });
  newcomers.erase(std::max(alone, newcomers.begin() + 1), newcomers.end());

  // Hosts that are not proven are all one machine, and may be using its loopback.
  std::vector<int> anchors = hosts_at(Stage::ready);
  std::vector<int> proven = anchors;
  std::erase_if(proven, [this](int host) { return !host_states_[host].is_proven; });
  // By chance, so that one anchor with a fault does not keep every newcomer out.
  if (!proven.empty()) anchors = {proven[jitter_() % proven.size()]};
  admission_.emplace(table_, std::move(newcomers), std::move(anchors), !proven.empty(), plan_.interfaces, now, actions);
}

/// The newcomers keep listening, for the next one.
void HostPool::abandon_admission(Actions& actions) {
  if (admission_) actions.emplace_back(action::Send{admission_->anchors(), wire::CloseProbes{}});
  admission_.reset();
}

void HostPool::conclude_admission(const NetworkChoice::Outcome& outcome, Seconds now, Actions& actions) {
  const std::vector<int> newcomers = admission_.value().newcomers();
  std::vector<int> members = admission_.value().members();
  const bool proves = admission_.value().proves();
  admission_.reset();
  if (outcome.works()) {
    for (const int host : members) {
      table_.addresses[host] = outcome.chosen[host];
      HostState& host_state = host_states_[host];
      host_state.stage = Stage::ready;
      host_state.is_proven = proves;
      host_state.failed_attempts = 0;
      host_state.failure.reset();
    }
  } else {
    for (const int host : newcomers) host_states_[host].probes_alone = true;
    for (const NetworkChoice::Path& path : outcome.broken) host_states_[path.to].was_blamed = true;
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
void HostPool::drop(int host, Actions& actions) {
  host_states_[host].stage = Stage::absent;
  actions.emplace_back(action::Disconnect{host});
}

std::vector<int> HostPool::hosts_at(Stage stage) const {
  std::vector<int> hosts;
  for (int host = 0; host < std::ssize(host_states_); ++host) {
    if (host_states_[host].stage == stage) hosts.push_back(host);
  }
  return hosts;
}

HostShares HostPool::offers() const {
  HostShares offers;
  for (const int host : hosts_at(Stage::ready)) {
    const int slots = table_.entries[host].slots - static_cast<int>(host_states_[host].slot_cooldowns.size());
    if (host_states_[host].is_listed && slots > 0) offers.push_back({host, slots});
  }
  return offers;
}

int HostPool::listed_slots(bool hopeful) const {
  HostShares shares;
  for (int host = 0; host < table_.size(); ++host) {
    const HostState& host_state = host_states_[host];
    const bool is_hopeless = host_state.failure && !host_state.failure->may_pass;
    if (host_state.is_listed && !(hopeful && is_hopeless)) shares.push_back({host, table_.entries[host].slots});
  }
  return total_of(shares);
}

bool HostPool::is_settling(Seconds now) const {
  return std::any_of(host_states_.begin(), host_states_.end(), [now](const HostState& host_state) {
    const bool is_on_its_way = host_state.stage == Stage::connecting || host_state.stage == Stage::answered;
    return is_on_its_way && host_state.failed_attempts == 0 && now < host_state.attempt_began + kSettlingTime;
  });
}

std::optional<LinkFailure> HostPool::failure_of(int host) const {
  const HostState& host_state = host_states_[host];
  if (!host_state.is_listed || host_state.stage == Stage::ready) return std::nullopt;
  return host_state.failure.value_or(LinkFailure{host_state.awaited.empty() ? "no answer yet" : host_state.awaited});
}

std::string HostPool::obstacles(Seconds now) const {
  std::vector<std::string> found;
  for (int host = 0; host < table_.size(); ++host) {
    const std::vector<Seconds>& cooldowns = host_states_[host].slot_cooldowns;
    if (const auto failure = failure_of(host)) {
      found.push_back(fmt::format("{}: {}", table_.label(host), failure->cause));
    } else if (!cooldowns.empty() && is_listed(host)) {
      found.push_back(fmt::format("{}: {} cooling down for {:.0f} s more", table_.label(host),
                                  counted(cooldowns.size(), "slot"),
                                  (*std::max_element(cooldowns.begin(), cooldowns.end()) - now).count()));
    }
  }
  if (found.size() <= kObstaclesShown) return join(found, "; ");
  return fmt::format("{}; and {} more", join(std::span(found).first(kObstaclesShown), "; "),
                     found.size() - kObstaclesShown);
}

}  // namespace hvdrun
