#include <algorithm>
#include <csignal>
#include <random>
#include <set>

#include "launcher/supervisor/events.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/job_script.hpp"

namespace hvdrun {
namespace {

wire::HostReport own_machine(int host) {
  return {.network_id = std::to_string(host), .addresses = {{"eth0", fmt::format("10.0.0.{}", host + 1), 24}}};
}

TEST_CASE("job: from start to success") {
  JobScript job("a:2,b:1");
  CHECK(job.tell(event::Tick{}) == "connect 0, connect 1");
  CHECK(job.answer(1, own_machine(1)).empty());
  CHECK(job.answer(0, own_machine(0)) == "probe 0, probe 1");
  CHECK(job.hear(0, wire::ProbeResult{1, "10.0.0.2"}).empty());
  CHECK(job.hear(1, wire::ProbeResult{0, "10.0.0.1"}) == "remember, launch 0, launch 1");
  CHECK(job.deadline() == kNever);
  CHECK(job.hear(1, wire::RankEnded{2}).empty());
  CHECK(job.hear(0, wire::RankEnded{0}).empty());
  CHECK(job.hear(0, wire::RankEnded{1}) == "clear 0+1");
  CHECK(job.leave(0) == "disconnect 0");
  CHECK(job.leave(1) == "disconnect 1, exit 0");
  CHECK((job.logged + job.outcome.value().report).empty());
}

TEST_CASE("job: the first failure stands") {
  JobScript job("a:2,b:2");
  job.launch();
  CHECK(job.hear(1, wire::RankEnded{.rank = 3, .code = 7, .last_errors = "boom"}) == "stop 0+1");
  CHECK(job.hear(0, wire::RankEnded{.rank = 0, .signal = SIGSEGV, .stopped = true}).empty());
  CHECK(job.tell(event::StopSignal{SIGTERM}).empty());
  job.close(0);
  CHECK(job.leave(1) == "disconnect 1, exit 7");
  CHECK(job.outcome.value().report ==
        "stopped ranks 0-2\nthe last stderr lines of rank 3 on b:\n  | boom\nrank 3 on b exited with status 7");
}

TEST_CASE("job: an abort code never reads as success by accident") {
  JobScript job("a:1");
  job.launch();
  CHECK(job.hear(0, wire::RankAborted{0, 256}) == "stop 0");
  CHECK(job.leave(0) == "disconnect 0, exit 1");
}

TEST_CASE("job: a second Ctrl-C forces and a silent host is not awaited for ever") {
  JobScript job("a,b");
  job.launch();
  CHECK(job.tell(event::StopSignal{SIGINT}) == "stop 0+1");
  CHECK(job.deadline() == Seconds(10) + EndingPhase::kShutdownSlack);
  CHECK(job.tell(event::StopSignal{SIGINT}) == "kill 0+1");
  CHECK(job.deadline() < EndingPhase::kShutdownSlack);
  job.leave(0);
  CHECK(job.wait() == "disconnect 1, exit 130");
  CHECK_MENTIONS(job.logged, "b did not confirm");
}

TEST_CASE("job: a lost host ends it unless its ranks had finished") {
  JobScript job("a,b,c:2");
  job.launch();
  job.hear(1, wire::RankEnded{1});
  CHECK(job.close(1) == "disconnect 1");
  CHECK(job.close(2) == "disconnect 2, stop 0");
  CHECK(job.leave(0) == "disconnect 0, exit 125");
  CHECK(job.outcome.value().report == "stopped rank 0\nlost c, with ranks 2-3: gone");
}

TEST_CASE("job: an agent that speaks for another host's rank is dropped") {
  JobScript job("a,b");
  job.launch();
  CHECK(job.hear(0, wire::RankEnded{1}) == "disconnect 0, stop 1");
  CHECK_MENTIONS(job.logged, "broke the protocol");
}

TEST_CASE("job: an agent's address must be numeric, since it goes into the workers' variables") {
  JobScript job("a");
  job.tell(event::Tick{});
  job.answer(0, {.addresses = {{"eth0", "10.0.0.1 x", 8}}});
  REQUIRE(job.outcome);
  CHECK_MENTIONS(job.outcome.value().report, "'10.0.0.1 x' is not numeric");
}

TEST_CASE("job: hosts are tried again until the start timeout") {
  JobScript job("a,b,c");
  job.tell(event::Tick{});
  job.answer(0);
  job.tell(event::Awaiting{2, "no answer from c"});
  int attempts = 0;
  for (std::string actions = "connect 1"; actions.find("clear") == std::string::npos; actions = job.wait()) {
    if (actions != "connect 1") continue;
    ++attempts;
    job.close(1, {"refused", true});
  }
  CHECK(job.now == Seconds(30));
  CHECK((attempts > 20 && attempts < 60));
  CHECK_MENTIONS(job.logged, "still waiting for b, c after 3 of 30 s (b: refused)");
  CHECK(job.leave(0) == "disconnect 0, exit 125");
  CHECK(job.outcome.value().report ==
        "nothing was started, because 2 of 3 hosts failed or did not answer within 30 s (--start-timeout):\n"
        "  b: refused\n      try: b true\n  c: no answer from c\n      try: c true\n");
}

TEST_CASE("job: a failure for good shortens the wait") {
  JobScript job("a,b");
  job.tell(event::Tick{});
  job.close(0, {"bad key"});
  CHECK(job.wait() == "disconnect 1, exit 125");
  CHECK(job.now == ConnectingPhase::kAfterFailure);
}

TEST_CASE("job: a missing program is 127 only if nothing worse is wrong") {
  for (const bool other_fails : {false, true}) {
    JobScript job("a,b");
    job.tell(event::Tick{});
    job.answer(0, {.host_error = wire::HostError::program_missing});
    job.answer(1, {.host_error = other_fails ? wire::HostError::directory : wire::HostError::none});
    job.leave(0);
    job.leave(1);
    CHECK(job.outcome.value().status == (other_fails ? 125 : 127));
  }
}

TEST_CASE("job: the fan-out is bounded and dead hosts do not use it up") {
  JobScript job("h[1-200]");
  job.tell(event::Tick{});
  CHECK(job.last.size() == JobPlan::kMaxLogins);
  CHECK(job.answer(5) == "connect 64");
  job.wait();
  CHECK((job.now == ConnectingPhase::kSlowAttempt && job.last.size() == JobPlan::kMaxLogins));
}

TEST_CASE("job: a start that makes progress outlasts the start timeout") {
  JobScript job("h[1-4]");
  job.tell(event::Tick{});
  for (int host = 0; host < 3; ++host) {
    for (int second = 0; second < 20; ++second) {
      job.now += Seconds(1);
      for (int earlier = 0; earlier < host; ++earlier) job.tell(event::Heard{earlier});
      job.tell(event::Tick{});
    }
    job.answer(host);
  }
  const Seconds last_answer = job.now;
  while (!job.outcome) {
    job.wait();
    for (int host = 0; host < 3; ++host) job.tell(event::Heard{host});
  }
  CHECK(job.now >= last_answer + Seconds(30));
  CHECK(job.outcome.value().failed_hosts == std::vector<std::string>{"h4"});
}

void make_elastic(JobPlan& plan, int min_ranks, Seconds timeout) {
  const int slots = plan.placement.rank_count();
  plan.recovery = {.is_elastic = true, .min_ranks = min_ranks, .max_ranks = slots, .slot_wait_timeout = timeout};
  plan.recovery.size_for(slots);
  plan.listed = plan.placement.hosts();
}

TEST_CASE("job: an elastic job gives up no login while other hosts answer") {
  JobScript job("h[1-4]");
  make_elastic(job.plan, 4, Seconds(600));
  job.tell(event::Tick{});
  for (int host = 0; host < 4; ++host) {
    for (int second = 0; second < 20; ++second) {
      job.now += Seconds(1);
      for (int earlier = 0; earlier < host; ++earlier) job.tell(event::Heard{earlier});
      REQUIRE(job.tell(event::Tick{}).find("disconnect") == std::string::npos);
    }
    std::string actions = job.answer(host);
    for (int earlier = 0; earlier < host; ++earlier) actions += job.hear(earlier, wire::ProbesOpen{});
    CHECK(actions.starts_with("launch") == (host == 3));
  }
}

TEST_CASE("job: a copy holds the start timeout off, but not for ever if its link keeps breaking") {
  const Event progress = GENERATE(Event{event::Installing{0}}, Event{event::Copying{0}});
  const bool breaks = GENERATE(false, true);
  JobScript job("h1");
  job.tell(event::Tick{});
  for (int second = 1; second <= 200 && !job.outcome; ++second) {
    job.now = Seconds(second);
    job.tell(event::Tick{});
    if (second % 20 == 10 && !job.outcome) job.tell(progress);
    if (second % 20 == 0 && breaks && !job.outcome) job.close(0, {"dropped", true});
  }
  CHECK(job.now == Seconds(breaks ? 80 : 200));
  while (!job.outcome) job.wait();
  CHECK(job.now == Seconds(breaks ? 80 : 220));
}

TEST_CASE("job: an elastic job with enough hosts starts rather than give up over a slow copy") {
  JobScript job("h[1-2]");
  make_elastic(job.plan, 1, Seconds(60));
  job.tell(event::Tick{});
  std::string actions = job.answer(0);
  while (actions.empty() && job.now < Seconds(100)) {
    job.now += Seconds(1);
    for (const Event& event : {Event{event::Heard{0}}, Event{event::Installing{1}}, Event{}})
      actions += job.tell(event);
  }
  CHECK((actions == "launch 0" && job.now == Seconds(60)));
}

TEST_CASE("job: every restart waits for a copy to a host that has come back, while that makes progress") {
  JobScript job("h1");
  job.plan.recovery = {
      .initial_ranks = 1, .min_ranks = 1, .max_ranks = 1, .slot_wait_timeout = Seconds(30), .max_restarts = 6};
  job.launch();
  const auto lose_host_and_copy_for = [&](int seconds) {
    job.close(0, {"dropped", true});
    for (int second = 0; second < seconds; ++second) {
      job.now += Seconds(1);
      job.tell(event::Installing{0});
      REQUIRE(!job.outcome);
    }
  };
  for (int restart = 0; restart < 5; ++restart) {
    lose_host_and_copy_for(100);
    CHECK(job.answer(0) == "launch 0");
  }
  lose_host_and_copy_for(GENERATE(0, 100));
  const Seconds last_progress = job.now;
  while (!job.outcome) job.wait();
  CHECK(job.now == last_progress + Seconds(30));
  CHECK_MENTIONS(job.outcome.value().report, "giving up after 30 s (--start-timeout) in which no further host");
}

TEST_CASE("job: a restart waits while hosts come back, but not for one that keeps dropping out") {
  const bool drops_out = GENERATE(false, true);
  JobScript job("h[1-2]");
  job.plan.recovery = {
      .initial_ranks = 2, .min_ranks = 2, .max_ranks = 2, .slot_wait_timeout = Seconds(30), .max_restarts = 1};
  job.launch();
  for (const int host : {0, 1}) job.close(host, {"dropped", true});
  std::string actions;
  for (int second = 1; second <= 40; ++second) {
    job.now = Seconds(second);
    actions += job.tell(event::Tick{});
    if (second == 20) actions += job.answer(0);
    if (second == 21 && drops_out) job.close(0, {"dropped", true});
    if (second > 20 && !drops_out) job.tell(event::Heard{0});
  }
  REQUIRE(!job.outcome);
  actions += job.answer(drops_out ? 0 : 1);
  if (!drops_out) {
    actions += job.hear(0, wire::ProbesOpen{});
    CHECK_MENTIONS(actions, "launch 0, launch 1");
    return;
  }
  while (job.now < Seconds(50)) actions = job.wait();
  CHECK(job.now == Seconds(50));
  CHECK_MENTIONS(actions, "stop 0");
}

TEST_CASE("job: fences and fetches") {
  JobScript job("a:2,b:1,c:1");
  job.launch();
  CHECK(job.hear(0, wire::FenceEnter{{}, "A"}).empty());
  CHECK(job.hear(0, wire::FenceEnter{{}, "next"}).empty());
  CHECK(job.hear(2, wire::FenceEnter{{1, 3}, "c"}).empty());
  CHECK(job.hear(2, wire::FenceEnter{{}, "C"}).empty());
  CHECK(job.hear(0, wire::FenceEnter{{1, 3}, "a"}) == "fence ca 0+2");
  CHECK(job.hear(1, wire::FenceEnter{{}, "B"}) == "fence ACB 0+1+2");
  CHECK(job.hear(0, wire::FetchRequest{0, 1, 3}) == "fetch 2");
  CHECK(job.hear(2, wire::FetchReply{0, 1, "x"}) == "fetched 0");
}

TEST_CASE("job: the store answers when it can and departures are told only if they matter") {
  JobStore store;
  CHECK_FALSE(store.get(2, {"key"}));
  CHECK(store.put({"key", "value"}).value().hosts == std::vector{2});
  CHECK(std::get<protocol::StoreEntry>(store.get(1, {"key"}).value().message).value == "value");
  CHECK(store.opened(0).empty());
  CHECK(store.departed({.rank = 3, .session = 1, .and_later = true}).empty());
  CHECK(store.departed({.rank = 4, .session = 0}).size() == 1);
  CHECK(store.opened(1).at(0).rank == 3);
}

TEST_CASE("job: when a large job falls apart, departures are told in batches") {
  JobStore store;
  store.opened(0);
  for (int rank = 0; rank < JobStore::kMaxUnbatched; ++rank) REQUIRE(store.departed({rank}).size() == 1);
  for (const int rank : {100, 101, 102}) CHECK(store.departed({rank}).empty());
  const wire::Departure batch = store.take_batches().at(0);
  CHECK((batch.rank == 100 && batch.others == std::vector{101, 102} && store.take_batches().empty()));
}

TEST_CASE("job: ranks are counted against the cores of their kernel") {
  const Placement placement(parse_host_list("a:2,b:2,c:2,d:2", "-H", {}), std::nullopt);
  const auto host = [](const char* boot_id, int usable) {
    return wire::HostReport{.boot_id = boot_id, .cpus = {0, 1, 2}, .usable_cores = usable};
  };
  CHECK(oversubscribed_hosts(placement, {host("x", 3), host("x", 3), host("y", 3), host("z", 1)}) ==
        std::vector{true, true, false, true});
}

TEST_CASE("job: thousands of hosts") {
  JobScript job("h[1-4096]:8");
  job.launch();
  for (const int host : job.plan.placement.all_hosts()) job.hear(host, wire::FenceEnter{{}, "x"});
  const auto& done = std::get<action::Send>(job.last.at(0));
  CHECK(done.hosts.size() == 4096);
  CHECK(std::get<wire::FenceDone>(done.message).data.at(0).bytes.size() < 100);
  job.hear(4000, wire::RankEnded{.rank = 32001, .code = 3});
  for (const int host : job.plan.placement.all_hosts()) job.leave(host);
  CHECK(job.outcome.value().report == "stopped ranks 0-32000,32002-32767\nrank 32001 on h4001 exited with status 3");
}

/// Tells a job of three hosts of random events, and audits what it does with its links.
class RandomHistory {
 public:
  explicit RandomHistory(unsigned seed) : random_(seed) { job_.plan.check_only = seed % 10 == 0; }

  bool ends_soundly() {
    job_.tell(event::Tick{});
    for (unsigned step = 0; audit(), !job_.outcome && step < 1000; ++step) {
      // In the end the user presses Ctrl-C, and time passes.
      happen(step < 100 ? random_() % 100 : 98 + step % 2);
    }
    return sound_ && job_.outcome && connected_.empty();
  }

 private:
  void happen(unsigned dice) {
    const int host = static_cast<int>(random_() % 3);
    if (dice < 50 && connected_.contains(host) && answered_.insert(host).second) {
      job_.answer(host);
    } else if (dice >= 50 && dice < 56) {
      answered_.erase(host);
      job_.close(host, {"gone", dice > 50});
    } else if (dice >= 56 && dice < 64) {
      job_.hear(host, wire::RankEnded{.rank = 2 * host + static_cast<int>(dice % 2), .code = dice == 56 ? 1 : 0});
    } else if (dice == 64) {
      job_.hear(host, wire::ShutdownDone{});
    } else if (dice == 65) {
      job_.hear(host, wire::AgentFailed{"broken"});
    } else if (dice == 98) {
      job_.tell(event::StopSignal{SIGINT});
    } else if (dice > 90 && job_.deadline() != kNever) {
      job_.wait();
    } else {
      job_.hear(host, wire::FenceEnter{});
    }
  }

  void audit() {
    const Overloaded check{[this](const action::Connect& connect) { return connected_.insert(connect.host).second; },
                           [this](const action::Disconnect& drop) { return connected_.erase(drop.host) == 1; },
                           [this](const action::Launched&) { return answered_.size() == 3 && !job_.plan.check_only; },
                           [this](const action::Send& send) {
                             return std::includes(connected_.begin(), connected_.end(), send.hosts.begin(),
                                                  send.hosts.end());
                           },
                           [](const auto&) { return true; }};
    for (const Action& action : job_.last) sound_ &= std::visit(check, action);
  }

  std::mt19937 random_;
  JobScript job_{"a:2,b:2,c:2"};
  std::set<int> connected_;
  std::set<int> answered_;
  bool sound_ = true;
};

TEST_CASE("job: any history ends and never uses a closed link") {
  for (unsigned seed = 0; seed < 2000; ++seed) {
    INFO("seed " << seed);
    REQUIRE(RandomHistory(seed).ends_soundly());
  }
}

}  // namespace
}  // namespace hvdrun
