// Elastic jobs and restarts, on a simulated cluster.
#include <csignal>

#include "tests/unit/catch.hpp"
#include "tests/unit/simulated_cluster.hpp"

namespace hvdrun {
namespace {

using Program = SimulatedCluster::Program;

void make_fixed(SimulatedCluster& cluster, int restarts) {
  const int ranks = cluster.plan.placement.rank_count();
  cluster.plan.recovery = {.initial_ranks = ranks,
                           .min_ranks = ranks,
                           .max_ranks = ranks,
                           .slot_wait_timeout = Seconds(30),
                           .max_restarts = restarts};
}

TEST_CASE("elastic: a slot cools down for longer each time, and survivors keep their order") {
  SimulatedCluster cluster({2, 2}, 2, Program::elastic_gloo, 1);
  cluster.run_until(2);
  cluster.end_rank(0, 3);
  cluster.run_for(0.01);
  CHECK(cluster.workers() == std::vector{1, 2, 3});
  CHECK(cluster.logged == "resized from 4 to 3 ranks: rank 0 on h0 exited with status 3\n");
  cluster.run_for(4.9);
  CHECK(cluster.size() == 3);
  cluster.run_for(3);
  CHECK(cluster.workers() == std::vector{1, 4, 2, 3});
  CHECK_MENTIONS(cluster.logged, "resized from 3 to 4 ranks: more slots can be used on h0\n");
  cluster.end_rank(1, 0, SIGKILL);
  cluster.run_for(9.9);
  CHECK(cluster.size() == 3);
  cluster.run_for(3);
  CHECK(cluster.size() == 4);
}

TEST_CASE("elastic: a spare slot takes over at once") {
  SimulatedCluster cluster({1, 1, 1}, 3, Program::elastic_gloo, 1);
  cluster.plan.recovery.max_ranks = 2;
  cluster.run_until(2);
  cluster.crash_host(0);
  cluster.run_for(0.01);
  CHECK(cluster.workers() == std::vector{1, 2});
  cluster.run_for(60);
  CHECK(cluster.generations == 2);
}

TEST_CASE("elastic: below the minimum it waits, up to the timeout") {
  SimulatedCluster cluster({1, 1, 1}, 2, Program::elastic_gloo, 1);
  cluster.run_until(2);
  cluster.list({0});
  cluster.run_for(59);
  CHECK(cluster.logged ==
        "discovery no longer lists h1; waiting up to 60 s (--elastic-timeout): 1 slot can be used, and the job needs "
        "2\n");
  cluster.list({0, 2});
  cluster.run_for(1);
  CHECK(cluster.workers() == std::vector{0, 2});
  cluster.list({});
  CHECK_FALSE(cluster.run_for(59));
  CHECK(cluster.run_for(2));
  CHECK(cluster.outcome.value().status == 125);
}

TEST_CASE("elastic: a host that cannot be reached disturbs nothing") {
  SimulatedCluster cluster({1, 1, 1}, 3, Program::elastic_gloo, 1);
  cluster.set_reachable(2, false);
  cluster.run_until(200);
  CHECK((cluster.generations == 1 && cluster.logged == "warning: cannot use h2 for now: no answer\n"));
  cluster.set_reachable(2, true);
  cluster.run_for(40);
  CHECK(cluster.size() == 3);
}

TEST_CASE("elastic: the state is handed over when every host is replaced") {
  SimulatedCluster cluster({1, 1, 1, 1}, 2, GENERATE(Program::elastic_gloo, Program::elastic_mpi), 1);
  cluster.run_until(2);
  cluster.list({2, 3});
  cluster.run_for(5);
  cluster.crash_host(0);
  cluster.crash_host(1);
  const std::uint64_t committed = cluster.committed;
  CHECK_FALSE(cluster.run_for(1));
  CHECK((cluster.size() == 2 && cluster.committed > committed));
}

TEST_CASE("elastic: without a copy of the state it fails") {
  SimulatedCluster cluster({1, 1, 2}, 2, Program::elastic_gloo, 1);
  cluster.run_until(2);
  cluster.crash_host(0);
  cluster.crash_host(1);
  cluster.list({2});
  REQUIRE(cluster.run_for(5));
  CHECK(cluster.outcome.value().status == 125);
  CHECK_MENTIONS(cluster.outcome.value().report, "no copy of the committed state is left");
}

TEST_CASE("elastic: at the reset limit it does not grow, and a loss ends it") {
  SimulatedCluster cluster({1, 1, 1, 1}, 3, Program::elastic_gloo, 1);
  cluster.plan.recovery.reset_limit = 0;
  cluster.run_until(2);
  cluster.list({0, 1, 2, 3});
  CHECK_FALSE(cluster.run_for(10));
  cluster.end_rank(1, 7);
  REQUIRE(cluster.run_for(1));
  CHECK(cluster.outcome.value().status == 125);
  CHECK_MENTIONS(cluster.outcome.value().report,
                 "status 7\nthe job would have to resize, but has reached --reset-limit 0");
}

TEST_CASE("elastic: a program that cannot succeed is not retried for ever") {
  SimulatedCluster cluster({2, 2}, 2, Program::plain, 1);
  SECTION("every rank fails") {
    cluster.exit_code_at_start = 3;
    CHECK((cluster.run_until(2) && cluster.generations == 1));
  }
  SECTION("one rank fails each time") {
    while (!cluster.run_for(2) && cluster.now < Seconds(1000)) cluster.end_rank(0, 3);
  }
  CHECK(cluster.outcome.value().status == 3);
  CHECK_MENTIONS(cluster.logged, "the program's and not a host's");
}

TEST_CASE("restart: backs off, and ends with the last failure") {
  SimulatedCluster cluster({2, 1}, 2, Program::plain, 1);
  make_fixed(cluster, 4);
  cluster.exit_code_at_start = 9;
  SECTION("by default") {
    REQUIRE(cluster.run_until(100));
    CHECK((cluster.generations == 5 && cluster.now > Seconds(1 + 2 + 4) && cluster.now < Seconds(8)));
    CHECK_MENTIONS(cluster.logged, "restart 4 of 4, with 3 ranks: rank");
  }
  SECTION("with a delay") {
    cluster.plan.recovery.restart_delay = Seconds(10);
    REQUIRE(cluster.run_until(100));
    CHECK((cluster.now > Seconds(40) && cluster.now < Seconds(41)));
  }
  SECTION("unless the status is final") {
    cluster.plan.recovery.no_restart_statuses = {2, 9};
    CHECK((cluster.run_until(100) && cluster.generations == 1));
  }
  CHECK(cluster.outcome.value().status == 9);
}

TEST_CASE("restart: a lost host is awaited for the start timeout") {
  SimulatedCluster cluster({1, 1}, 2, Program::elastic_mpi, 1);
  make_fixed(cluster, 2);
  cluster.run_until(2);
  cluster.crash_host(0);
  CHECK((!cluster.run_for(1) && cluster.generations == 2));
  cluster.set_reachable(1, false);
  CHECK((!cluster.run_for(33) && cluster.run_for(5)));
  CHECK_MENTIONS(cluster.outcome.value().report, "giving up after 30 s (--start-timeout)");
}

void cause_random_fault(SimulatedCluster& cluster, std::mt19937& random) {
  const auto below = [&](unsigned bound) { return static_cast<int>(random() % bound); };
  const int dice = below(100);
  if (dice < 25) {
    cluster.end_rank(below(6), dice % 3, dice % 3 == 0 ? SIGKILL : 0);
  } else if (dice < 35) {
    cluster.crash_host(below(5));
  } else if (dice < 60) {
    cluster.set_reachable(below(5), dice >= 43);
  } else if (dice < 65) {
    cluster.disconnect_rank(below(6));
  } else if (dice == 65) {
    cluster.signal(SIGINT);
  } else {
    std::set<int> hosts;
    for (int turn = below(9); turn > 0; --turn) hosts.insert(below(5));
    if (cluster.plan.recovery.has_discovery) cluster.list(hosts);
  }
}

/// Returns the exit status. The cluster checks the invariants.
int live_random_history(unsigned seed) {
  std::mt19937 random(seed);
  // A large job keeps its reviews apart.
  const int scale = seed % 50 == 1 ? 60 : 1;
  SimulatedCluster cluster({2 * scale, scale, 3 * scale, scale, 2 * scale}, 3, static_cast<Program>(seed % 3), seed);
  RecoveryRules& rules = cluster.plan.recovery;
  rules.min_ranks = 1 + static_cast<int>(random() % 3);
  rules.initial_ranks = 3;
  rules.max_ranks = scale * (3 + static_cast<int>(random() % 7));
  rules.min_cooldown = Seconds(1);
  rules.max_cooldown = Seconds(4);
  rules.slot_wait_timeout = Seconds(20);
  rules.max_restarts = static_cast<int>(random() % 3);
  if (seed % 7 == 0) rules.reset_limit = random() % 5;
  if (seed % 11 == 0) make_fixed(cluster, 5);
  cluster.max_delay = Seconds(std::array{0.001, 0.1, 1.0}.at(random() % 3));
  cluster.last_step = 20 + random() % 60;
  for (int fault = 0; fault < 12 && !cluster.run_for(2 * std::pow(static_cast<double>(random() % 100) / 100, 3));
       ++fault) {
    cause_random_fault(cluster, random);
  }
  if (seed % 2 == 0 && !cluster.outcome) {
    for (int host = 0; host < 5; ++host) cluster.set_reachable(host, true);
    if (rules.has_discovery) cluster.list({0, 1, 2, 3, 4});
  }
  if (!cluster.run_for(600)) throw std::logic_error("the job does not end:\n" + cluster.logged);
  return cluster.outcome.value().status;
}

TEST_CASE("elastic: any history keeps the invariants, and ends") {
  const char* wanted = std::getenv("HVD_HISTORIES");
  const unsigned histories = wanted != nullptr ? std::stoul(wanted) : 2000;
  std::map<int, unsigned> statuses;
  for (unsigned seed = 0; seed < histories; ++seed) {
    INFO("seed " << seed);
    ++statuses[live_random_history(seed)];
  }
  // So that the histories are known to get somewhere.
  CHECK((statuses[0] > histories / 3 && statuses[125] > 0 && statuses[130] > 0));
}

}  // namespace
}  // namespace hvdrun
