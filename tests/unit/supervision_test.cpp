// The timers, on a clock of the test's own.
#include <csignal>
#include <functional>

#include "launcher/supervisor/events.hpp"
#include "launcher/supervisor/stalls/stall_reports.hpp"
#include "launcher/supervisor/stalls/stragglers.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/job_script.hpp"

namespace hvdrun {
namespace {

using wire::ProcessState;
using wire::RankStatus;

void await_in(RankStatus& view, const std::string& name, double seconds, int group = 0, bool begun = false) {
  const auto key = static_cast<std::uint32_t>(std::hash<std::string>()(name));
  view.progress.groups.push_back(
      {.id = group, .oldest = {{name, key, seconds, true, begun, true}}, .keys = {key}, .spans_job = group == 0});
  view.clocks.stalled = seconds;
}

void be_in_step(RankStatus& view, std::uint64_t number, double seconds) {
  view.step_source = wire::StepSource::runtime;
  view.progress.steps = {.done = number - 1, .current = seconds, .is_first = number == 1};
  (number == 1 ? view.clocks.first_step : view.clocks.later_step) = seconds;
  if (number == 1) view.clocks.since_first_step = 0;
}

/// A running job whose agents send keepalives and answer rank queries with what `behave` makes of each rank at each
/// time.
class WatchedJob : public JobScript {
 public:
  WatchedJob(Timeouts limits, std::function<void(RankStatus&, double)> behaviour, const std::string& hosts = "a:2,b:2")
      : JobScript(hosts), behave(std::move(behaviour)) {
    plan.limits = limits;
    launch();
  }

  /// The time at which the ranks are told to stop, or 0 if that has not come by `end`.
  double run_until(double end) {
    while (stopped_at_ == 0 && deadline() <= Seconds(end)) {
      wait();
      for (Actions queue = last; !queue.empty();) {
        for (const Action& action : std::exchange(queue, {})) answer_to(action, queue);
      }
    }
    return stopped_at_;
  }

  std::function<void(RankStatus&, double)> behave;
  std::set<int> silent_hosts;
  int queries = 0;

 private:
  std::vector<RankStatus> views_on(int host) const {
    std::vector<RankStatus> views;
    for (int rank = plan.placement.first_rank(host); rank < plan.placement.first_rank(host + 1); ++rank) {
      behave(views.emplace_back(RankStatus{.rank = rank, .pid = 100 + rank, .state = ProcessState::sleeping}),
             now.count());
    }
    return views;
  }

  void answer_to(const Action& action, Actions& queue) {
    const auto* send = std::get_if<action::Send>(&action);
    if (send == nullptr) return;
    if (std::holds_alternative<wire::End>(send->message)) stopped_at_ = now.count();
    if (std::holds_alternative<wire::RankQuery>(send->message)) ++queries;
    for (const int host : send->hosts) {
      const auto reply = silent_hosts.contains(host) ? std::nullopt : reply_to(send->message, host);
      if (!reply) continue;
      hear(host, *reply);
      queue.insert(queue.end(), last.begin(), last.end());
    }
  }

  std::optional<wire::ToDriver> reply_to(const wire::ToAgent& message, int host) const {
    if (const auto* survey = std::get_if<wire::RankQuery>(&message))
      return wire::RankQueryReply{survey->id, views_on(host)};
    if (const auto* request = std::get_if<wire::StackRequest>(&message)) return wire::StackReply{request->id};
    if (!std::holds_alternative<wire::DriverKeepalive>(message)) return std::nullopt;
    wire::AgentKeepalive keepalive{now.count()};
    for (const RankStatus& view : views_on(host)) keepalive.clocks.merge(view.clocks);
    return keepalive;
  }

  double stopped_at_ = 0;
};

const Timeouts kDefaults{
    .stall_warning = Seconds(60), .first_step = Seconds(600), .later_step = Seconds(60), .host = Seconds(30)};
const Timeouts kStallOnly{.stall_warning = Seconds(60), .stall_shutdown = Seconds(100)};

void all_wait_for_3(RankStatus& view, double time) {
  if (view.rank != 3) await_in(view, "fc1", time);
}

bool is_within_a_second(double time, double limit) { return time >= limit && time <= limit + 1; }

TEST_CASE("stall: is reported at the limit, backs off, and clears") {
  WatchedJob job(kDefaults, all_wait_for_3);
  job.run_until(59.9);
  CHECK((job.logged.empty() && job.queries == 0));
  job.run_until(61);
  CHECK(job.logged ==
        "stall: fc1 has waited 60 s for rank 3 on b\n  rank 3 on b (pid 103): sleeping, 0% CPU\n"
        "    it is not computing, so it waits for something else, such as data, a lock or a GPU\n"
        "  waiting in fc1: ranks 0-2\n"
        "  hvdrun keeps waiting; --stall-check-shutdown-time-seconds would set a limit\n");
  CHECK(job.run_until(500) == 0);
  CHECK(job.queries == 4);
  CHECK_MENTIONS(job.logged, "has waited 480 s");
  job.behave = [](RankStatus& view, double time) { all_wait_for_3(view, time - 500); };
  job.run_until(502);
  CHECK_MENTIONS(job.logged, "the stall has cleared, after 501 s");
  job.run_until(561);
  CHECK((job.queries == 5 && job.culprits() == std::set{3}));
}

TEST_CASE("stall: ends the job only at its shutdown time") {
  WatchedJob job(kStallOnly, all_wait_for_3);
  CHECK(is_within_a_second(job.run_until(200), 100));
  job.leave(0);
  CHECK(job.leave(1) == "disconnect 1, exit 124");
  CHECK(job.outcome.value().report ==
        "stopped ranks 0-3\nstall: fc1 has waited 100 s for rank 3 on b (--stall-check-shutdown-time-seconds)");
}

const Timeouts kWithDeadlock{.stall_warning = Seconds(60), .deadlock = Seconds(600)};

TEST_CASE("deadlock: ends the job, counted from when the last rank began to wait") {
  WatchedJob job(kWithDeadlock, [](RankStatus& view, double time) {
    if (view.rank == 0) view.progress.groups.push_back({.in_untimed_wait = true});
    if (view.rank == 1 && time > 1000) await_in(view, "other", time - 1000);
    if (view.rank > 1) await_in(view, "fc1", time);
  });
  CHECK(is_within_a_second(job.run_until(5000), 1600));
  CHECK_MENTIONS(job.logged, "deadlock: fc1 has waited 1600 s for rank 1 on a");
}

TEST_CASE("deadlock: a transfer is one only when no bytes move") {
  WatchedJob job(kWithDeadlock, [](RankStatus& view, double time) {
    await_in(view, "fc1", time, 0, true);
    view.io_bytes = static_cast<std::uint64_t>(std::min(time, 3000.0) * 1e5);
  });
  CHECK(job.run_until(3590) == 0);
  CHECK(job.run_until(4300) > 0);
  CHECK_MENTIONS(job.logged, "no rank is missing");
}

TEST_CASE("deadlock: a helper thread's wait counts only while the main thread waits for a lock") {
  for (const bool is_joining : {false, true}) {
    WatchedJob job(kWithDeadlock, [is_joining](RankStatus& view, double time) {
      await_in(view, view.rank == 0 ? "other" : "fc1", time);
      view.progress.groups.back().oldest.back().by_main_thread = false;
      view.main_thread_waits_for_lock = is_joining;
    });
    CHECK((job.run_until(5000) > 0) == is_joining);
  }
}

TEST_CASE("deadlock: a rank that computes or is stopped may yet go on") {
  CHECK(WatchedJob(kWithDeadlock, all_wait_for_3).run_until(5000) == 0);
  const auto one_is_stopped = [](RankStatus& view, double time) {
    await_in(view, "fc1", time);
    if (view.rank == 3) view.state = ProcessState::stopped;
  };
  CHECK(WatchedJob(kWithDeadlock, one_is_stopped).run_until(5000) == 0);
}

TEST_CASE("stall: the blame goes to those who wait for nobody") {
  struct Pattern {
    std::function<void(RankStatus&, double)> behave;
    std::set<int> culprits;
    std::string words;
  };
  const auto freeze = [](RankStatus& view, double time) {
    view.state = ProcessState::stopped;
    view.clocks.stalled = time;
  };
  const std::vector<Pattern> patterns = {
      {[](RankStatus& view, double time) { view.rank < 2 ? await_in(view, "fc1", time) : void(view.cpu_load = 1); },
       {2, 3},
       "ranks 2-3 on b\n  rank 2 on b (pid 102): sleeping, 100% CPU\n    it is still computing"},
      {[](RankStatus& view, double time) {
         await_in(view, view.rank == 0 ? "other" : "fc1", time + 1 - view.rank / 4.0);
       },
       {0},
       "gone on to a different collective, other"},
      {[&](RankStatus& view, double time) {
         await_in(view, "fc1", time, 0, true);
         if (view.rank == 0) freeze(view, time);
       },
       {0},
       "has stopped it"},
      {[&](RankStatus& view, double time) {
         // Rank 3 has finished its part of the transfer, and waits in the next one.
         await_in(view, view.rank == 3 ? "fc2" : "fc1", time, 0, view.rank != 3);
       },
       {},
       "fc1 has not ended in 100 s, although no rank is missing"},
      {freeze, {0, 1, 2, 3}, "ranks 0-1 on a, ranks 2-3 on b have been stopped for 100 s"},
      {[](RankStatus& view, double time) {
         // Rank 1 is missing from the world only because it waits for rank 2 in a set.
         if (view.rank == 2) view.progress.groups.push_back({.id = 1, .spans_job = false});
         if (view.rank == 1) await_in(view, "in set", time, 1);
         if (view.rank == 0) await_in(view, "fc1", time + 1);
         if (view.rank == 3) view.progress.groups.push_back({.in_untimed_wait = true});
       },
       {2},
       "for rank 2 on b"},
  };
  for (const Pattern& pattern : patterns) {
    WatchedJob job(kStallOnly, pattern.behave);
    CHECK(job.run_until(200) > 0);
    CHECK(job.culprits() == pattern.culprits);
    CHECK_MENTIONS(job.logged, pattern.words);
  }
}

TEST_CASE("stall: a host that does not answer is blamed, and delays the report little") {
  WatchedJob job(kStallOnly, [](RankStatus& view, double time) { await_in(view, "fc1", time, 0, true); });
  job.silent_hosts = {1};
  job.run_until(61);
  CHECK_MENTIONS(job.logged, "rank 2 on b: its host does not answer");
}

TEST_CASE("stall: ranks that wait in MPI_Init are seen without libhvd") {
  WatchedJob job(kStallOnly, [](RankStatus&, double) {});
  for (const int rank : {0, 1, 3}) job.hear(rank / 2, wire::MpiInitStarted{rank});
  job.run_until(61);
  CHECK_MENTIONS(job.logged, "MPI_Init has waited 60 s for rank 2 on b");
}

TEST_CASE("steps: the first has its own limit, and the late rank is blamed") {
  const std::uint64_t step = GENERATE(1, 2);
  WatchedJob job(kDefaults, [&](RankStatus& view, double time) {
    be_in_step(view, step, time);
    all_wait_for_3(view, time);
  });
  CHECK(is_within_a_second(job.run_until(1000), step == 1 ? 600 : 60));
  CHECK(job.culprits() == std::set{3});
  CHECK_MENTIONS(job.logged,
                 step == 1 ? "the first step has passed its limit of 600 s (--first-iter-timeout): rank 3 on b is late"
                           : "step 2 has passed its limit of 60 s (--timeout): rank 3 on b is late");
}

TEST_CASE("steps: a later step may wait for a peer's first, or for one that has not begun it") {
  const bool has_begun = GENERATE(true, false);
  WatchedJob job(kDefaults, [&](RankStatus& view, double time) {
    if (view.rank != 3 || has_begun) be_in_step(view, view.rank == 3 ? 1 : 2, time);
    all_wait_for_3(view, time);
  });
  CHECK(is_within_a_second(job.run_until(1000), 600));
}

TEST_CASE("steps: a long phase holds every timer, which then count from its end") {
  WatchedJob job(kDefaults, [](RankStatus& view, double time) {
    be_in_step(view, 5, time);
    all_wait_for_3(view, time);
    if (view.rank == 3) view.clocks.since_timeouts_paused = std::max(time - 5000, 0.0);
  });
  job.run_until(5059);
  CHECK(job.logged.empty());
  CHECK(is_within_a_second(job.run_until(6000), 5060));
}

TEST_CASE("stall: a long phase covers neither a frozen rank nor a sure deadlock") {
  const bool is_frozen = GENERATE(true, false);
  WatchedJob job(kStallOnly, [&](RankStatus& view, double time) {
    view.clocks.since_timeouts_paused = 0;
    if (is_frozen && view.rank == 3) {
      view.state = ProcessState::stopped;
      view.clocks.stalled = view.clocks.frozen = time;
    } else if (!is_frozen) {
      await_in(view, view.rank == 3 ? "other" : "fc1", time);
      view.clocks.blocked = time;
    }
  });
  CHECK(is_within_a_second(job.run_until(1000), 100));
  CHECK(job.culprits() == std::set{3});
}

TEST_CASE("steps: a limit that has no step to act on is warned of") {
  WatchedJob job({.later_step = Seconds(1), .step_timeouts_without_libhvd = true}, [](RankStatus&, double) {});
  CHECK((job.run_until(100) == 0 && job.queries == 1));
  CHECK_MENTIONS(job.logged, "ranks 2-3 on b marked no step in 30 s");
}

TEST_CASE("steps: where waits cannot be seen, the rank with the fewest is late") {
  WatchedJob job(kDefaults, [](RankStatus& view, double time) { be_in_step(view, view.rank == 1 ? 7 : 8, time); });
  job.run_until(100);
  CHECK(job.culprits() == std::set{1});
}

TEST_CASE("steps: a healthy job is never queried") {
  WatchedJob job(kDefaults, [](RankStatus& view, double time) {
    be_in_step(view, 2 + static_cast<std::uint64_t>(time / 59), std::fmod(time, 59));
    await_in(view, "fc1", std::fmod(time, 59));
  });
  CHECK((job.run_until(1000) == 0 && job.queries == 0));
}

TEST_CASE("limits: the job's counts the time of a suspension") {
  WatchedJob job({.job = Seconds(100)}, [](RankStatus&, double) {});
  job.tell(event::Suspending{});
  job.tell(event::Resumed{Seconds(30)});
  CHECK(job.run_until(1000) == 70);
}

TEST_CASE("hosts: one that is silent is lost at the limit") {
  WatchedJob job(kDefaults, [](RankStatus&, double) {});
  job.run_until(100);
  job.silent_hosts = {1};
  CHECK(is_within_a_second(job.run_until(200), 130));
  CHECK(job.leave(0) == "disconnect 0, exit 125");
  CHECK_MENTIONS(job.outcome.value().report, "lost b, with ranks 2-3: it has not answered for 30 s (--host-timeout)");
  CHECK(job.culprits() == std::set{2, 3});
}

TEST_CASE("hosts: the time in which the driver did not run is no silence") {
  WatchedJob job(kDefaults, [](RankStatus&, double) {});
  job.run_until(10);
  job.now += Seconds(1000);
  CHECK(job.run_until(1100) == 0);
}

TEST_CASE("hosts: output counts as an answer") {
  WatchedJob job(kDefaults, [](RankStatus&, double) {});
  job.silent_hosts = {1};
  for (int time = 20; time < 200; time += 20) {
    CHECK(job.run_until(time) == 0);
    job.tell(event::Heard{1});
  }
}

TEST_CASE("stall: a report about thousands of ranks is short") {
  WatchedJob job(
      {.stall_warning = Seconds(2)},
      [](RankStatus& view, double time) {
        if (view.rank % 3 != 0) await_in(view, "fc1", time);
      },
      "h[1-512]:8");
  job.run_until(3);
  CHECK_MENTIONS(job.logged, "more ranks");
  CHECK(job.logged.size() < 2000);
}

TEST_CASE("stacks: equal ones are grouped, whatever lies inside a collective") {
  const Placement placement(parse_host_list("a:5", "-H", {}), std::nullopt);
  CHECK(stacks_report(placement, {{3, {"read", "load", "main"}},
                                  {0, {"sched_yield", "PMPI_Testall", "hvd::Handle::wait()", "main"}},
                                  {1, {"syscall", "hvd::detail::Engine::drive()", "hvd::Handle::wait()", "main"}},
                                  {2, {}, "gdb failed"}}) ==
        "the stack of rank 3 on a, which differs from the others:\n  | read\n  | load\n  | main\n"
        "the stack of ranks 0-1:\n  | hvd::Handle::wait()\n  | main\nno stack of rank 2: gdb failed\n");
}

TEST_CASE("status: a straggler is slow in its own work") {
  RankStatuses views;
  for (const double busy : {0.5, 0.52, 0.98, 0.7}) {
    views.emplace_back(
        RankStatus{.rank = static_cast<int>(views.size()), .progress = {{.done = 9, .mean = 1, .mean_busy = busy}}});
  }
  CHECK(stragglers(views) == std::vector{2});
  for (auto& view : views) view.value().progress.steps.mean = 100;
  CHECK(stragglers(views).empty());
}

}  // namespace
}  // namespace hvdrun
