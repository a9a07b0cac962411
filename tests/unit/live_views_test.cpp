// --status --watch, --stacks and the metrics.
#include "common/text.hpp"
#include "launcher/driver/commands/watch_table.hpp"
#include "launcher/driver/reports/metrics_text.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/job_script.hpp"

namespace hvdrun {
namespace {

JobStatus thousand_ranks() {
  JobStatus job{"job bcdfghjkmn"};
  for (int rank = 0; rank < 1000; ++rank) {
    job.ranks.push_back(
        {rank, fmt::format("node{}", rank / 8), 1, "sleeping", 412, 0.2, 0.1, 50, 1 << 30, "allreduce 'fc1'", 0.1});
  }
  return job;
}

/// With single spaces.
std::vector<std::string> watched_lines(const JobStatus& job, int room, int columns = 119) {
  const std::string text = watch_table(job, room, columns);
  std::vector<std::string> lines;
  for (const std::string_view line : split(trim(text), '\n'))
    lines.push_back(fmt::format("{}", fmt::join(split_words(line), " ")));
  return lines;
}

TEST_CASE("watch: 1,000 ranks fit a small terminal, the worst outliers first") {
  JobStatus job = thousand_ranks();
  job.ranks[5].memory_bytes = 3.0 * (1 << 30);
  job.ranks[77].is_straggler = true;
  job.ranks[300].step = 12;
  for (int rank = 992; rank < 1000; ++rank) job.ranks[rank] = {rank, "node124", {}, "unknown"};
  const std::vector<std::string> lines = watched_lines(job, 23);
  REQUIRE(lines.size() <= 23);
  CHECK(lines[1] == "1000 ranks on 125 hosts, 11 outliers");
  CHECK(lines[3] == "node124 992-999 - - - - ! its host does not answer");
  CHECK(lines[4] == "node9 77 412 200 ms 50% 1.0 GiB ! straggler: busy for 100 ms; allreduce 'fc1'");
  CHECK_THAT(lines[5], Catch::StartsWith("node37 300 12 ") && Catch::Contains("400 steps behind"));
  CHECK_THAT(lines[6], Catch::Contains("3.0 GiB ! most ranks need 1.0 GiB"));
  CHECK(lines[7] == "node0 +7 0-4,6-63 412 200 ms 50% 1.0 GiB allreduce 'fc1'");
  CHECK(watched_lines(job, 200).at(8) == "node1 8-15 412 200 ms 50% 1.0 GiB allreduce 'fc1'");
}

TEST_CASE("watch: outliers without number leave room for the others") {
  JobStatus job = thousand_ranks();
  const int every = GENERATE(1, 3);
  for (int rank = 0; rank < 1000; rank += every) job.ranks[rank].state = "stopped";
  const int room = GENERATE(0, 9, 23);
  const int columns = GENERATE(60, 119);
  const std::vector<std::string> lines = watched_lines(job, room, columns);
  CHECK(std::ssize(lines) <= std::max(room, 8));
  CHECK_THAT(join(lines, "\n"), Catch::Contains("! further outliers"));
  CHECK((lines.back().find('!') == std::string::npos) == (every > 1));
}

TEST_CASE("watch: in 80 columns, long names of hosts stay apart and an outlier's note shows") {
  JobStatus job = thousand_ranks();
  for (int rank = 0; rank < 1000; ++rank)
    job.ranks[rank].host = fmt::format("language-model-training-worker-{}.jobs.svc.example", rank / 8);
  job.ranks[77].is_straggler = true;
  const std::vector<std::string> lines = watched_lines(job, 23, 79);
  REQUIRE(lines.size() <= 23);
  CHECK(lines[3] == "lang...-worker-9 77 412 200 ms 50% 1.0 GiB");
  CHECK(lines[4] == "! straggler: busy for 100 ms; allreduce 'fc1'");
  CHECK(lines[6] == "in allreduce 'fc1'");
  const std::string text = watch_table(job, 23, 79);
  for (const std::string_view line : split(text, '\n')) CHECK(line.size() <= 79);
}

TEST_CASE("metrics: any host name is a valid label, and a name that is listed twice is one series") {
  LiveFigures figures;
  const std::string name = "a\"\\\n\xff";
  figures.add({"launch", {{"hosts", std::vector{name, name}}, {"slots", std::vector{1, 2}}}}, 0);
  CHECK_THAT(metrics_text({"id"}, figures),
             Catch::EndsWith("hvdrun_host_ranks{job_id=\"id\",host=\"a\\\"\\\\\\n\ufffd\"} 3\n"));
}

TEST_CASE("text: what is not UTF-8 is replaced") {
  CHECK(valid_utf8("a\u00e9\u20ac\U0001f600") == "a\u00e9\u20ac\U0001f600");
  CHECK(valid_utf8("\xc0\xbc|\xed\xa0\x80|\xe2\x82") == "\ufffd\ufffd|\ufffd\ufffd\ufffd|\ufffd\ufffd");
}

TEST_CASE("stacks on request: an answer comes, whatever the hosts do") {
  JobScript job("a:1,b:1");
  job.launch();
  for (const int host : {0, 1}) job.hear(host, wire::LaunchConfirmed{});
  job.tell(event::StacksAsked{});
  for (const int host : {0, 1}) job.hear(host, wire::RankQueryReply{1, {{host}}});
  job.hear(0, wire::StackReply{1, {{0, {"train"}}}});
  const auto answer = [&] {
    const auto is_answer = [](const Action& action) { return std::holds_alternative<action::ShowStacks>(action); };
    const auto found = std::ranges::find_if(job.last, is_answer);
    return found != job.last.end() ? std::get<action::ShowStacks>(*found).text : "";
  };
  CHECK(answer().empty());
  SECTION("one is silent") {
    job.wait();
    CHECK(answer() == "the stack of rank 0:\n  | train\nno stack of rank 1: its host has sent none\n");
  }
  SECTION("a rank fails") {
    CHECK(job.hear(0, wire::RankEnded{0, 3}) == "stop 0+1");
    CHECK(answer() == "the ranks are being stopped or restarted");
  }
}

}  // namespace
}  // namespace hvdrun
