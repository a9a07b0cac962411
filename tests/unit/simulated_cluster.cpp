#include "tests/unit/simulated_cluster.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>

#include "common/overloaded.hpp"

namespace hvdrun {
namespace {

void require(bool holds, const char* invariant) {
  if (!holds) throw std::logic_error(invariant);
}

Host simulated_host(int number, int slots) { return {.name = fmt::format("h{}", number), .slots = slots}; }

}  // namespace

SimulatedCluster::SimulatedCluster(std::vector<int> slots, int listed, Program program, unsigned seed)
    : plan{.placement = Placement({}, std::nullopt),
           .setup = {.command = {"train"}, .grace_seconds = 1},
           .limits = {.host = Seconds(4)},
           .recovery = {.is_elastic = true,
                        .has_discovery = true,
                        .initial_ranks = 2,
                        .min_ranks = 2,
                        .max_ranks = kMaxRanks,
                        .slot_wait_timeout = Seconds(60),
                        .min_cooldown = Seconds(5),
                        .max_cooldown = Seconds(300)},
           .trial_command = [](const Host&, const std::string&) { return ""; },
           .seed = seed},
      program_(program),
      random_(seed) {
  for (const int count : slots) machines_.push_back({count});
  for (int host = 0; host < listed; ++host) plan.listed.push_back(simulated_host(host, slots[host]));
  plan.placement = Placement({.hosts = plan.listed}, std::nullopt);
}

bool SimulatedCluster::run_until(double seconds) {
  if (!job_) {
    job_.emplace(plan);
    // Listing all hosts once, in order, makes the job's indices ours.
    std::vector<Host> all;
    for (const Machine& machine : machines_) all.push_back(simulated_host(static_cast<int>(all.size()), machine.slots));
    if (all.size() > plan.listed.size()) {
      for (std::size_t host = plan.listed.size(); host < all.size(); ++host) all[host].slots = 0;
      tell(event::Listed{all});
      tell(event::Listed{plan.listed});
    }
    tell(event::Tick{});
  }
  for (int ticks_in_vain = 0; !outcome;) {
    const Seconds work_due = schedule_.empty() ? kNever : schedule_.begin()->first;
    const Seconds next = std::min(work_due, job_->next_deadline());
    if (next > Seconds(seconds)) break;
    ticks_in_vain = next <= now && next != work_due ? ticks_in_vain + 1 : 0;
    require(ticks_in_vain < 10, "the job's deadline does not move on");
    now = std::max(now, next);
    next == work_due ? schedule_.extract(schedule_.begin()).mapped()() : tell(event::Tick{});
  }
  if (!outcome) now = std::max(now, Seconds(seconds));
  return outcome.has_value();
}

void SimulatedCluster::list(const std::set<int>& hosts) {
  event::Listed listed;
  for (const int host : hosts) listed.hosts.push_back(simulated_host(host, machines_[host].slots));
  tell(listed);
}

void SimulatedCluster::end_rank(int rank, int code, int signal) {
  if (rank < size()) end_worker(workers()[rank], code, signal, false);
}

void SimulatedCluster::disconnect_rank(int rank) {
  const auto worker = rank < size() ? workers_.find(workers()[rank]) : workers_.end();
  if (worker == workers_.end() || !worker->second.is_running || !worker->second.is_in_run) return;
  if (!machines_[worker->second.host].is_over) reply(worker->second.host, wire::Rejoining{worker->second.rank});
}

void SimulatedCluster::crash_host(int host) {
  if (machines_[host].has_agent) to_driver(host, event::Closed{host, {"the connection was dropped", true}});
  lose_agent(host);
}

/// An agent that is cut off for good would end by itself; one that comes back does so too, since messages are missing.
void SimulatedCluster::set_reachable(int host, bool reachable) {
  machines_[host].is_reachable = reachable;
  if (!reachable) lose_agent(host);
}

std::vector<int> SimulatedCluster::workers() const {
  std::vector<int> all;
  for (const std::vector<int>& host_workers : workers_by_host_)
    all.insert(all.end(), host_workers.begin(), host_workers.end());
  return all;
}

void SimulatedCluster::later(Seconds time, std::function<void()> work) { schedule_.emplace(time, std::move(work)); }

Seconds SimulatedCluster::delay() { return max_delay * std::pow(std::uniform_real_distribution(0.0, 1.0)(random_), 4); }

void SimulatedCluster::tell(const Event& event) {
  for (const Action& action : job_.value().handle(event, now)) perform(action);
}

void SimulatedCluster::perform(const Action& action) {
  require(!outcome, "an action after the last");
  const auto send = [this](const action::Send& message) {
    if (const auto* map = std::get_if<wire::JobMap>(&message.message)) {
      previous_workers_ = workers();
      map_ = *map;
      workers_by_host_.clear();
    }
    for (const int host : message.hosts) {
      Machine& machine = machines_[host];
      require(machine.is_linked, "a message on a closed link");
      if (const auto* launch = std::get_if<wire::Launch>(&message.message)) check_launch(host, *launch);
      machine.last_to_agent = std::max(machine.last_to_agent, now + delay());
      later(machine.last_to_agent, [this, host, link = machine.link, sent = message.message] {
        if (machines_[host].link == link && machines_[host].has_agent) deliver(host, sent);
      });
    }
  };
  std::visit(
      Overloaded{send, [this](const action::Connect& attempt) { connect(attempt.host); },
                 [this](const action::Disconnect& drop) {
                   require(std::exchange(machines_[drop.host].is_linked, false), "a closed link is closed");
                   ++machines_[drop.host].link;
                   lose_agent(drop.host);
                 },
                 [this](const action::Launched&) { check_generation(); },
                 [this](const action::Log& log) {
                   require(log.text.find("broke the protocol") == std::string::npos, "a stale message got through");
                   if (log.severity != action::Severity::detail) logged += log.text + "\n";
                 },
                 [this](const action::Finish& finish) {
                   const auto is_linked = [](const Machine& machine) { return machine.is_linked; };
                   require(std::none_of(machines_.begin(), machines_.end(), is_linked), "a link is left open");
                   require(finish.outcome.report.find("broke the protocol") == std::string::npos,
                           "a stale message got through");
                   require(finish.outcome.status != 0 || committed >= last_step, "success before the last step");
                   require(finish.outcome.status == 0 || !finish.outcome.report.empty(), "a failure without a word");
                   outcome = finish.outcome;
                 },
                 [](const auto&) {}},
      action);
}

void SimulatedCluster::connect(int host) {
  Machine& machine = machines_[host];
  require(!machine.is_linked, "a second link to a host");
  machine = {.slots = machine.slots,
             .is_reachable = machine.is_reachable,
             .is_linked = true,
             .has_agent = machine.is_reachable,
             .link = machine.link + 1,
             .last_to_driver = now + Seconds(0.1)};
  to_driver(host, event::Greeted{host});
}

void SimulatedCluster::to_driver(int host, Event event) {
  Machine& machine = machines_[host];
  if (!machine.has_agent) return;
  machine.last_to_driver = std::max(machine.last_to_driver, now + delay());
  later(machine.last_to_driver, [this, host, link = machine.link, event = std::move(event)] {
    if (machines_[host].link == link) tell(event);
  });
}

void SimulatedCluster::check_launch(int host, const wire::Launch& launch) {
  require(launch.node == std::ssize(workers_by_host_) && map_.nodes.at(launch.node).ranks == std::ssize(launch.workers),
          "ranks are not dense");
  require(!launch.workers.empty() && std::ssize(launch.workers) <= machines_[host].slots, "more ranks than slots");
  workers_by_host_.push_back(launch.workers);
}

void SimulatedCluster::check_generation() {
  const RecoveryRules& rules = plan.recovery;
  const std::vector<int> all = workers();
  require(map_.generation == generations++ && workers_by_host_.size() == map_.nodes.size(),
          "generations are not counted");
  require(std::set(all.begin(), all.end()).size() == all.size(), "a worker has two ranks");
  require(size() >= rules.min_ranks && size() <= rules.max_ranks, "a size outside the limits");
  const int most_changes = (rules.is_elastic ? rules.reset_limit.value_or(1'000'000) : 0) + rules.max_restarts;
  require(generations - 1 <= most_changes, "more changes than the limits allow");

  std::vector<int> survivors;
  std::copy_if(all.begin(), all.end(), std::back_inserter(survivors),
               [this](int worker) { return ever_launched_.contains(worker); });
  std::erase_if(previous_workers_, [&](int worker) { return std::find(all.begin(), all.end(), worker) == all.end(); });
  require(survivors == previous_workers_, "survivors have changed their order, or a worker has come back");
  require(survivors.empty() || program_ == Program::elastic_gloo, "a worker is kept that cannot rejoin");
  const auto is_old_and_running = [&](const auto& entry) {
    return entry.second.is_running && machines_[entry.second.host].is_linked &&
           std::find(all.begin(), all.end(), entry.first) == all.end();
  };
  require(survivors.size() == all.size() || std::none_of(workers_.begin(), workers_.end(), is_old_and_running),
          "a worker is started while an old one runs");
  ever_launched_.insert(all.begin(), all.end());
  change_is_due_ = false;
}

void SimulatedCluster::deliver(int host, const wire::ToAgent& message) {
  Machine& machine = machines_[host];
  const Overloaded take{
      [&](const wire::HostSetup&) {
        reply(host, wire::HostReport{.network_id = std::to_string(host),
                                     .addresses = {{"eth0", fmt::format("10.0.0.{}", host + 1), 24}}});
      },
      [&](const wire::OpenProbes&) { reply(host, wire::ProbesOpen{}); },
      [&](const wire::Probe& probe) {
        for (const wire::ProbeTarget& target : probe.targets) {
          reply(host,
                wire::ProbeResult{target.host, target.address, machines_[target.host].has_agent ? "" : "no answer"});
        }
      },
      [&](const wire::DriverKeepalive&) {
        reply(host, wire::AgentKeepalive{.time = now.count(), .commit = {{0, committed + 1}}});
      },
      [&](const wire::JobMap& map) { machine.map = map; },
      [&](const wire::Launch& order) { launch(host, order); },
      [&](const wire::Retire& order) { retire(host, order.workers); },
      [&](const wire::FenceDone& done) { fence_done(host, done.name); },
      [&](const protocol::HostsUpdated&) { change_is_due_ |= machine.generation == map_.generation; },
      [&](const protocol::GenerationOver&) { machine.is_over = true; },
      [&](const wire::End&) {
        for (const auto& [number, worker] : workers_) {
          if (worker.host == host) end_worker(number, 0, SIGTERM, true);
        }
        reply(host, wire::ShutdownDone{});
        crash_host(host);
      },
      [](const auto&) {}};
  std::visit(take, message);
}

void SimulatedCluster::launch(int host, const wire::Launch& launch) {
  Machine& machine = machines_[host];
  machine.generation = machine.map.generation;
  machine.is_over = false;
  reply(host, wire::LaunchConfirmed{machine.generation});
  int rank = 0;
  for (int node = 0; node < launch.node; ++node) rank += machine.map.nodes[node].ranks;
  for (const int number : launch.workers) {
    const auto [entry, is_new] = workers_.try_emplace(number, Worker{host});
    Worker& worker = entry->second;
    require(worker.host == host && !worker.is_retired, "a worker has moved, or a retired one is kept");
    worker.rank = rank++;
    if (machine.spare_step > worker.step) worker.step = std::exchange(machine.spare_step, 0);
    if (!is_new) continue;
    reply(host, wire::RankStarted{worker.rank});
    if (exit_code_at_start != 0) end_worker(number, exit_code_at_start, 0, false);
    worker.is_in_run = program_ != Program::plain && worker.is_running;
    const bool can_rejoin = program_ == Program::elastic_gloo;
    if (worker.is_in_run) reply(host, wire::WorkerEnteredElasticRun{number, {can_rejoin, can_rejoin}});
  }
  if (program_ == Program::plain) return train(machine.generation);
  // The barrier comes after the collectives of the sync, which need every rank.
  if (!is_whole(machine.generation)) return;
  for (const std::vector<int>& host_workers : workers_by_host_)
    reply(workers_.at(host_workers.front()).host, wire::FenceEnter{.name = "0/synced"});
  std::uint64_t newest = 0;
  for (const int number : workers()) newest = std::max(newest, workers_.at(number).step);
  require(newest >= committed, "a committed step is lost");
  for (const int number : workers()) workers_.at(number).step = newest;
}

void SimulatedCluster::retire(int host, const std::vector<int>& workers) {
  for (const int number : workers) {
    require(workers_.contains(number) && !std::exchange(workers_.at(number).is_retired, true),
            "a worker is retired twice");
  }
  later(now + delay(), [this, host, workers, link = machines_[host].link] {
    if (machines_[host].link != link || !machines_[host].has_agent) return;
    for (const int number : workers) {
      end_worker(number, 0, SIGTERM, true);
      machines_[host].spare_step = std::max(machines_[host].spare_step, workers_.at(number).step);
    }
    reply(host, wire::Retired{workers});
  });
}

void SimulatedCluster::end_worker(int worker, int code, int signal, bool stopped) {
  const auto found = workers_.find(worker);
  if (found == workers_.end() || !std::exchange(found->second.is_running, false)) return;
  const Worker& gone = found->second;
  reply(gone.host, wire::RankEnded{.rank = gone.rank,
                                   .code = code,
                                   .signal = signal,
                                   .time = now.count(),
                                   .stopped = stopped || gone.is_retired,
                                   .worker = worker,
                                   .commit = {{0, gone.step + 1}}});
  if (!gone.is_retired && machines_[gone.host].generation == map_.generation)
    reply(gone.host, wire::Departure{gone.rank, 0, true});
}

void SimulatedCluster::lose_agent(int host) {
  machines_[host].has_agent = false;
  for (auto& [number, worker] : workers_) worker.is_running &= worker.host != host;
}

void SimulatedCluster::fence_done(int host, const std::string& name) {
  if (name.ends_with("synced")) return train(machines_[host].generation);
  for (auto& [number, worker] : workers_) {
    if (worker.host == host && !worker.is_retired) end_worker(number, 0, 0, false);
  }
}

bool SimulatedCluster::is_whole(int generation) const {
  const std::vector<int> all = workers();
  return generation == map_.generation && std::all_of(all.begin(), all.end(), [&](int number) {
           const auto worker = workers_.find(number);
           if (worker == workers_.end() || !worker->second.is_running || worker->second.is_retired) return false;
           return machines_[worker->second.host].generation == generation && !machines_[worker->second.host].is_over;
         });
}

void SimulatedCluster::train(int generation) {
  if (!is_whole(generation) || std::exchange(trained_generation_, generation) == generation) return;
  later(now + Seconds(0.1), [this, generation] {
    if (!is_whole(generation)) return;
    committed = std::min(committed + 1, last_step);
    for (const int number : workers()) workers_.at(number).step = committed;
    for (const std::vector<int>& host_workers : workers_by_host_) {
      const Worker& first = workers_.at(host_workers.front());
      if (change_is_due_) {
        reply(first.host, wire::Rejoining{first.rank, true});
      } else if (committed == last_step && program_ != Program::plain) {
        reply(first.host, wire::FenceEnter{.name = "0/finished"});
      } else if (committed == last_step) {
        for (const int number : host_workers) end_worker(number, 0, 0, false);
      }
    }
    if (change_is_due_ || committed == last_step) return;
    trained_generation_ = -1;
    train(generation);
  });
}

}  // namespace hvdrun
