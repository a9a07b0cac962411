#include "launcher/supervisor/recovery/host_pool.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "common/text.hpp"
#include "launcher/supervisor/outcomes.hpp"

namespace hvdrun {
namespace {

/// Between attempts on a host that may only be booting.
constexpr Seconds kMaxRetryDelay{5};
/// The rest of a leaving agent's time is for handing the state over.
constexpr Seconds kTimeToCommit{10};
constexpr std::size_t kMaxReasonsShown = 3;

}  // namespace

HostPool::HostPool(JobContext& job, WorkerTable& workers)
    : job_(job), workers_(workers), jitter_(job.plan.seed), states_(job.hosts.size()) {
  for (int host = 0; host < job.hosts.size(); ++host) {
    const Host& entry = job.hosts.entries[host];
    by_identity_[host_identity(entry.name, entry.port, job.plan.ssh_port)] = host;
  }
}

void HostPool::assume_ready() {
  const auto is_elsewhere = [this](const auto& report) {
    return report.value().network_id != job_.hosts.reports.front().value().network_id;
  };
  const bool is_proven = std::ranges::any_of(job_.hosts.reports, is_elsewhere);
  for (HostState& state : states_) state = {.stage = Stage::ready, .probing = {.is_proven = is_proven}};
}

void HostPool::list(const std::vector<Host>& hosts) {
  for (HostState& state : states_) state.is_listed = false;
  std::vector<std::string> names;
  std::vector<int> slots;
  for (const Host& host : hosts) {
    const auto [known, is_new] =
        by_identity_.try_emplace(host_identity(host.name, host.port, job_.plan.ssh_port), job_.hosts.size());
    if (is_new) {
      job_.hosts.add(host);
      states_.emplace_back();
    }
    job_.hosts.entries[known->second] = host;
    job_.hosts.apply_counted_slots(known->second);
    states_[known->second].is_listed = true;
    names.push_back(host.name);
    slots.push_back(host.slots);
  }
  job_.links.resize(job_.hosts.size());
  job_.add(action::LogEvent{"hosts_listed", {{"hosts", names}, {"slots", slots}}});
}

void HostPool::answered(int host) {
  if (states_[host].stage == Stage::connecting) states_[host].stage = Stage::answered;
}

void HostPool::leaving(int host) {
  states_[host].leave_by = job_.now + kTimeToCommit;
  job_.add(action::LogEvent{"host_leaving", {{"host", job_.hosts.entries[host].name}}});
}

void HostPool::probes_open(int host, std::uint16_t port) {
  if (admission_) admission_->probes_open(host, port);
}

void HostPool::record(int from, const wire::ProbeResult& result) {
  if (admission_) admission_->record(from, result);
}

void HostPool::failed(int host, const LinkFailure& failure, bool had_ranks) {
  HostState& state = states_[host];
  const Stage stage = state.stage;
  state.stage = Stage::absent;
  state.leave_by = kNever;
  workers_.host_lost(host);
  if (stage == Stage::absent) return;
  if (admission_ && std::ranges::count(admission_->members(), host) > 0) abandon_admission();
  const Seconds retry = std::min(Seconds(0.1 * std::pow(2.0, state.failed_attempts)), kMaxRetryDelay);
  const bool may_be_booting = stage == Stage::connecting && failure.is_transient;
  const Seconds cooldown = may_be_booting ? retry : std::max(next_cooldown(state), retry);
  state.next_attempt = job_.now + cooldown;
  state.failure = failure;
  if (stage == Stage::ready) state.failure->is_transient = true;
  // Only the first of several failures in a row is reported.
  ++state.failed_attempts;
  if (state.failed_attempts > 1 || !job_.plan.recovery.is_elastic) return;
  job_.add(action::LogEvent{
      "host_rests",
      {{"host", job_.hosts.entries[host].name}, {"seconds", cooldown.count()}, {"message", failure.cause}}});
  if (had_ranks) return;
  job_.log(action::Severity::notice,
           fmt::format("warning: cannot use {} for now: {}", job_.hosts.label(host), failure.cause));
}

Seconds HostPool::next_cooldown(HostState& state) {
  const RecoveryRules& rules = job_.plan.recovery;
  if (job_.now - state.last_cooldown > 4 * rules.max_cooldown) state.cooldowns = 0;
  state.last_cooldown = job_.now;
  const double factor =
      std::pow(2.0, std::min(state.cooldowns, 30)) * std::uniform_real_distribution(1.0, 1.25)(jitter_);
  ++state.cooldowns;
  return std::min(factor * rules.min_cooldown, rules.max_cooldown);
}

void HostPool::cool_down_slots(const std::vector<int>& hosts) {
  // Ranks of a host that fail together count as one failure.
  std::map<int, Seconds> cooldowns;
  for (const int host : hosts) {
    if (states_[host].stage != Stage::ready ||
        std::ssize(states_[host].slot_cooldowns) >= job_.hosts.entries[host].slots)
      continue;
    if (!cooldowns.contains(host)) cooldowns[host] = next_cooldown(states_[host]);
    states_[host].slot_cooldowns.push_back(job_.now + cooldowns[host]);
    job_.add(action::LogEvent{"slot_rests",
                              {{"host", job_.hosts.entries[host].name}, {"seconds", cooldowns[host].count()}}});
  }
}

void HostPool::end_slot_cooldowns() {
  for (HostState& state : states_) state.slot_cooldowns.clear();
}

void HostPool::advance(bool may_admit) {
  const std::set<int> needed = workers_.needed_hosts();
  for (int host = 0; host < job_.hosts.size(); ++host) {
    HostState& state = states_[host];
    std::erase_if(state.slot_cooldowns, [this](Seconds end) { return end <= job_.now; });
    if (state.stage == Stage::connecting && job_.now >= login_deadline(state)) {
      failed(host, {state.awaited.empty() ? "no answer" : state.awaited, true}, false);
      drop(host);
    }
    const bool is_idle = !admission_ && state.stage != Stage::absent && !needed.contains(host);
    if (is_idle && is_leaving(host)) {
      failed(host, failure_of(host).value(), true);
      drop(host);
    }
    if (is_idle && !state.is_listed) drop(host);
  }
  for (bool is_concluded = true; is_concluded;) {
    if (!admission_ && may_admit) begin_admission();
    const auto outcome = admission_ ? admission_->advance() : std::nullopt;
    if (outcome) conclude_admission(*outcome);
    is_concluded = outcome.has_value();
  }
  connect_due_hosts();
  find_next_deadline();
}

Seconds HostPool::login_deadline(const HostState& state) const {
  return std::max(state.last_progress + job_.plan.start_timeout, job_.start_deadline);
}

void HostPool::find_next_deadline() {
  next_deadline_ = admission_ ? admission_->next_deadline() : kNever;
  for (const HostState& state : states_) {
    const auto consider = [&](Seconds time) {
      next_deadline_ = std::min(next_deadline_, time > job_.now ? time : kNever);
    };
    for (const Seconds end : state.slot_cooldowns) consider(end);
    consider(state.leave_by);
    if (state.stage == Stage::absent && state.is_listed) consider(state.next_attempt);
    if (state.stage == Stage::connecting) consider(login_deadline(state));
    if (state.stage == Stage::connecting || state.stage == Stage::answered) {
      consider(state.attempt_began + kSettlingTime);
    }
  }
}

void HostPool::connect_due_hosts() {
  auto fresh = static_cast<std::size_t>(std::ranges::count_if(states_, [this](const HostState& state) {
    return state.stage == Stage::connecting && job_.now < state.attempt_began + kSettlingTime;
  }));
  for (const int host : hosts_at(Stage::absent)) {
    HostState& state = states_[host];
    if (!state.is_listed || state.next_attempt > job_.now || job_.links[host] != LinkState::closed) continue;
    if (fresh >= job_.plan.max_logins) return;
    ++fresh;
    state.stage = Stage::connecting;
    state.attempt_began = job_.now;
    state.last_progress = job_.now;
    state.probing = {};
    state.awaited.clear();
    job_.hosts.reports[host].reset();
    job_.connect(host);
  }
}

void HostPool::begin_admission() {
  std::vector<int> new_hosts = hosts_at(Stage::answered);
  if (new_hosts.empty()) return;
  const auto turn_of = [this](int host) {
    return std::pair(states_[host].probing.probes_alone, states_[host].probing.was_blamed);
  };
  std::ranges::stable_sort(new_hosts, [&](int a, int b) { return turn_of(a) < turn_of(b); });
  const auto alone = std::ranges::find_if(new_hosts, [this](int host) { return states_[host].probing.probes_alone; });
  new_hosts.erase(std::max(alone, new_hosts.begin() + 1), new_hosts.end());

  // Hosts that are not proven are all one machine, and may be using its loopback.
  std::vector<int> reference_hosts = hosts_at(Stage::ready);
  std::vector<int> proven = reference_hosts;
  std::erase_if(proven, [this](int host) { return !states_[host].probing.is_proven; });
  // At random, so that one reference host with a fault does not keep every new host out.
  if (!proven.empty()) reference_hosts = {proven[jitter_() % proven.size()]};
  admission_.emplace(job_, std::move(new_hosts), std::move(reference_hosts), !proven.empty());
}

/// The new hosts keep their probe ports open for the next admission.
void HostPool::abandon_admission() {
  if (admission_) job_.send(admission_->reference_hosts(), wire::CloseProbes{});
  admission_.reset();
}

void HostPool::conclude_admission(const NetworkChoice::Outcome& outcome) {
  const std::vector<int> new_hosts = admission_.value().new_hosts();
  std::vector<int> members = admission_.value().members();
  const bool proves = admission_.value().proves();
  admission_.reset();
  if (outcome.works()) {
    for (const int host : members) {
      job_.hosts.addresses[host] = outcome.chosen[host];
      HostState& state = states_[host];
      if (job_.plan.setup.standby)
        job_.send({host}, wire::ExpectRanks{outcome.chosen[host], job_.hosts.entries[host].slots});
      state.stage = Stage::ready;
      state.probing.is_proven = proves;
      state.failed_attempts = 0;
      state.failure.reset();
    }
  } else {
    for (const int host : new_hosts) states_[host].probing.probes_alone = true;
    for (const NetworkChoice::Path& path : outcome.broken) states_[path.to].probing.was_blamed = true;
    members.resize(members.size() - new_hosts.size());
  }
  job_.send(members, wire::CloseProbes{});
  if (outcome.works() || new_hosts.size() > 1) return;
  const int host = new_hosts.front();
  const std::string cause =
      outcome.broken.empty()
          ? fmt::format(
                "{} has {}", job_.hosts.label(outcome.without_candidate.front()),
                why_no_candidate(job_.hosts.reports[outcome.without_candidate.front()].value(), job_.plan.interfaces))
          : describe_path(job_.hosts.entries, outcome.broken.front());
  failed(host, {cause}, false);
  drop(host);
}

/// The agent cleans up by itself when its link closes.
void HostPool::drop(int host) {
  states_[host].stage = Stage::absent;
  workers_.host_lost(host);
  job_.disconnect(host);
}

std::vector<int> HostPool::hosts_at(Stage stage) const {
  std::vector<int> hosts;
  for (int host = 0; host < std::ssize(states_); ++host) {
    if (states_[host].stage == stage) hosts.push_back(host);
  }
  return hosts;
}

HostShares HostPool::usable_slots() const {
  HostShares usable_slots;
  for (const int host : hosts_at(Stage::ready)) {
    const int slots = job_.hosts.entries[host].slots - static_cast<int>(states_[host].slot_cooldowns.size());
    if (states_[host].is_listed && !is_leaving(host) && slots > 0) usable_slots.push_back({host, slots});
  }
  return usable_slots;
}

int HostPool::listed_slots(bool only_retryable) const {
  HostShares shares;
  for (int host = 0; host < job_.hosts.size(); ++host) {
    const HostState& state = states_[host];
    const bool is_permanent = state.failure && !state.failure->is_transient;
    const Host& entry = job_.hosts.entries[host];
    const bool is_uncounted = entry.slot_count != SlotCount::listed && !job_.hosts.reports[host];
    if (state.is_listed && !(only_retryable && is_permanent))
      shares.push_back({host, is_uncounted ? kMaxSlotsPerHost : entry.slots});
  }
  return total_of(shares);
}

bool HostPool::is_leave_overdue() const {
  return std::ranges::any_of(states_, [this](const HostState& state) { return job_.now >= state.leave_by; });
}

bool HostPool::is_settling() const {
  return std::ranges::any_of(states_, [this](const HostState& state) {
    const bool is_on_its_way = state.stage == Stage::connecting || state.stage == Stage::answered;
    return is_on_its_way && state.failed_attempts == 0 && job_.now < state.attempt_began + kSettlingTime;
  });
}

std::optional<LinkFailure> HostPool::failure_of(int host) const {
  const HostState& state = states_[host];
  if (is_leaving(host)) return LinkFailure{"it was told to go (SIGTERM)", true};
  if (!state.is_listed || state.stage == Stage::ready) return std::nullopt;
  return state.failure.value_or(LinkFailure{state.awaited.empty() ? "no answer yet" : state.awaited});
}

std::string HostPool::unusable_reasons() const {
  std::vector<std::string> found;
  for (int host = 0; host < job_.hosts.size(); ++host) {
    const std::vector<Seconds>& cooldowns = states_[host].slot_cooldowns;
    if (const auto failure = failure_of(host)) {
      found.push_back(fmt::format("{}: {}", job_.hosts.label(host), failure->cause));
    } else if (!cooldowns.empty() && is_listed(host)) {
      found.push_back(fmt::format("{}: {} cooling down for {:.0f} s more", job_.hosts.label(host),
                                  counted(cooldowns.size(), "slot"),
                                  (*std::ranges::max_element(cooldowns) - job_.now).count()));
    }
  }
  if (found.size() <= kMaxReasonsShown) return join(found, "; ");
  return fmt::format("{}; and {} more", join(std::span(found).first(kMaxReasonsShown), "; "),
                     found.size() - kMaxReasonsShown);
}

}  // namespace hvdrun
