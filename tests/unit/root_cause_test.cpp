#include <csignal>

#include "launcher/supervisor/stalls/exited_peer_check.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/job_script.hpp"

namespace hvdrun {
namespace {

/// Two hosts with two ranks each, whose clocks are 1000 s and 2000 s ahead of the job's.
class FailingJob : public JobScript {
 public:
  FailingJob() : JobScript("a:2,b:2") {
    launch();
    for (const int host : {0, 1}) hear(host, wire::AgentKeepalive{1000.0 * (host + 1)});
    now = Seconds(10);
  }

  /// The message arrives now, `ago` seconds after it happened.
  std::string end(wire::RankEnded ended, double ago = 0) {
    const int host = ended.rank / 2;
    ended.time = 1000.0 * (host + 1) + now.count() - ago;
    return hear(host, ended);
  }
  const JobOutcome& final_outcome() {
    leave(0);
    leave(1);
    return outcome.value();
  }
};

TEST_CASE("cause: the earliest failure counts, not the first that is heard of") {
  FailingJob job;
  CHECK(job.end({.rank = 0, .code = 1}) == "stop 0+1");
  job.end({.rank = 3, .code = 7}, 0.5);
  CHECK(job.final_outcome().report ==
        "first failure: rank 3 on b exited with status 7\nfollow-on failures: rank 0\nstopped ranks 1-2\n"
        "rank 3 on b exited with status 7");
  CHECK(job.culprits() == std::set{3});
}

TEST_CASE("cause: SIGKILL beats a failure that was noticed a moment sooner") {
  FailingJob job;
  job.end({.rank = 0, .code = 1}, 0.05);
  job.end({.rank = 2, .signal = SIGKILL, .memory = wire::OomReport::killed});
  CHECK(job.final_outcome().status == 137);
  CHECK_MENTIONS(job.outcome.value().report, "OOM killer");
}

TEST_CASE("cause: after a connection error, the ranks get a moment to show it") {
  FailingJob job;
  CHECK(job.end({.rank = 0,
                 .code = 1,
                 .last_errors = "RuntimeError: [gloo/transport/tcp/pair.cc:598] Read error: Connection reset by peer"})
            .empty());
  job.now += Seconds(1);
  SECTION("a rank fails by itself") {
    CHECK(job.end({.rank = 3, .code = 9}) == "stop 0+1");
    CHECK((job.final_outcome().status == 9 && job.culprits() == std::set{3}));
  }
  SECTION("a host is lost") {
    CHECK(job.close(1) == "disconnect 1, stop 0");
    CHECK((job.final_outcome().status == 125 && job.culprits() == std::set{2, 3}));
  }
  SECTION("a rank is frozen") {
    job.hear(1, wire::AgentKeepalive{2011, {}, {2}});
    job.wait();
    CHECK_MENTIONS(job.final_outcome().report, "rank 2 on b had been stopped");
    CHECK(job.culprits() == std::set{2});
  }
  SECTION("nothing else is wrong") {
    CHECK(job.wait() == "stop 0+1");
    CHECK(job.now <= Seconds(10) + Failures::kTimeout);
    job.end({.rank = 3, .code = 143, .stopped = true});
    CHECK((job.final_outcome().status == 1 && job.culprits() == std::set{0}));
  }
}

TEST_CASE("cause: a connection to anything else is the rank's own affair") {
  FailingJob job;
  CHECK(job.end({.rank = 0, .code = 3, .last_errors = "psycopg2.OperationalError: Connection refused"}) == "stop 0+1");
}

TEST_CASE("cause: a chain of lost peers leads to the rank that left") {
  FailingJob job;
  job.end({.rank = 1, .peer_loss = {{"barrier 'b'", 3}}});
  CHECK(job.end({.rank = 0, .code = 1, .peer_loss = {{"allreduce 'a'", 1}}}).empty());
  CHECK(job.end({.rank = 3}) == "stop 0+1");
  CHECK_MENTIONS(job.final_outcome().report,
                 "\nrank 3 on b exited with status 0 while rank 0 waited for it in allreduce 'a'");
  CHECK(job.culprits() == std::set{3});
}

TEST_CASE("cause: a rank that has joined can be left in a transfer too") {
  const Placement placement(parse_host_list("a:2", "-H", {}), std::nullopt);
  const bool has_joined = GENERATE(false, true);
  RankStatuses views = {wire::RankStatus{.state = wire::ProcessState::exited}, wire::RankStatus{.rank = 1}};
  views[1]->progress.groups.push_back({.in_untimed_wait = has_joined, .gone_member = 0});
  ExitedPeerCheck peers;
  peers.rank_departed(Seconds(0));
  CHECK(!peers.check(placement, views, peers.query_due()));
  CHECK(peers.check(placement, views, peers.query_due()).has_value() == has_joined);
}

TEST_CASE("cause: a rank that exits 0 without the MPI_Init of the others") {
  FailingJob job;
  CHECK(job.end({.rank = 2}).empty());
  CHECK(job.hear(0, wire::MpiInitStarted{0}) == "stop 0+1");
  CHECK((job.final_outcome().status == 1 && job.culprits() == std::set{2}));
}

TEST_CASE("cause: after an exit without MPI_Finalize, the stacks of the others decide") {
  FailingJob job;
  for (const int rank : {0, 1, 2, 3}) job.hear(rank / 2, wire::MpiInitStarted{rank});
  for (const int rank : {1, 2, 3}) job.end({.rank = rank, .skipped_mpi_finalize = true});
  const auto sample = [&](const std::vector<std::string>& frames) {
    job.wait();
    const auto request = std::get<wire::StackRequest>(std::get<action::Send>(job.last.at(0)).message);
    return job.hear(0, wire::StackReply{request.id, {{0, frames}}});
  };
  SECTION("where they can be had") {
    for (int turn = 0; turn < 10; ++turn) CHECK(sample({"write", "save", "main"}).empty());
    CHECK(sample({"PMPI_Barrier", "main"}) == "stop 0+1");
  }
  SECTION("where they cannot") {
    CHECK(sample({}).empty());
    CHECK(sample({}) == "stop 0+1");
  }
  CHECK_MENTIONS(job.final_outcome().report, "rank 1 on a exited with status 0 without MPI_Finalize");
}

}  // namespace
}  // namespace hvdrun
