// What goes into a job's record.
#include <random>

#include "launcher/agent/monitor/step_meter.hpp"
#include "launcher/history/blame.hpp"
#include "launcher/history/output_log.hpp"
#include "launcher/history/pruning.hpp"
#include "launcher/history/records.hpp"
#include "launcher/history/sample_rows.hpp"
#include "launcher/history/straggler_tally.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/scratch_directory.hpp"

namespace hvdrun {
namespace {

/// By stream.
using ShownOutput = std::array<std::string, 2>;

void read_output(OutputLogReader& reader, ShownOutput& shown) {
  while (reader.read([&](wire::Stream stream, std::string_view text) { shown.at(static_cast<int>(stream)) += text; })) {
  }
}

void write_output(OutputLogWriter& writer, wire::Stream stream, std::string_view text) {
  std::string encoded;
  encode_output(stream, text, encoded);
  REQUIRE(writer.append(encoded) == 0);
}

TEST_CASE("output log: a reader that keeps up gets any bytes of each stream, wherever the files are cut") {
  std::mt19937 random(GENERATE(range(1U, 6U)));
  const ScratchDirectory record;
  OutputLogWriter writer(record.path(), {37, 8, false});
  OutputLogReader reader(record.path(), 100);
  ShownOutput written;
  ShownOutput shown;
  read_output(reader, shown);
  for (int turn = 0; turn < 300; ++turn) {
    std::string text(random() % 30, '\0');
    std::ranges::generate(text, [&] { return "\x02\x03\x10\nBCPx"[random() % 9]; });
    const unsigned stream = random() % 2;
    write_output(writer, static_cast<wire::Stream>(stream), text);
    written.at(stream) += text;
    if (turn % 3 == 2) read_output(reader, shown);
  }
  CHECK(shown == written);
}

TEST_CASE("output log: past its limit it keeps the start and the end, and says so") {
  const ScratchDirectory record;
  OutputLogWriter writer(record.path(), {100, 3, true});
  for (int line = 1000; line < 2000; ++line) write_output(writer, wire::Stream::out, std::to_string(line) + "\n");
  CHECK(std::distance(std::filesystem::directory_iterator(record.path()), {}) == 3);
  OutputLogReader reader(record.path(), std::nullopt);
  ShownOutput shown;
  read_output(reader, shown);
  CHECK((shown[0].starts_with("1000\n") && shown[0].ends_with("1999\n")));
  CHECK_THAT(shown[0], Catch::Contains("1019\n1961\n"));
  CHECK(shown[1] == "\nhvdrun: the job's record lacks some output here\n");
}

TEST_CASE("output log: a reader that begins within stderr's text knows that") {
  const ScratchDirectory record;
  OutputLogWriter writer(record.path(), kTailOfOutput);
  write_output(writer, wire::Stream::err, "a long first line\nsecond\n");
  write_output(writer, wire::Stream::out, "third\n");
  OutputLogReader reader(record.path(), 17);
  ShownOutput shown;
  read_output(reader, shown);
  CHECK(shown == ShownOutput{"third\n", "second\n"});
}

TEST_CASE("pruning: the records that ended first go while there are too many, or they are too large") {
  const ScratchDirectory place;
  const std::array<std::string, 4> ids = {"bbbbbbbbbb", "cccccccccc", "dddddddddd", "ffffffffff"};
  for (int age = 0; age < 4; ++age) {
    const std::string file = place.write(ids.at(age) + "/job.json", to_text({.end = Summary::End{}}));
    place.write(ids.at(age) + "/output.0", std::string(10'000, 'x'));
    std::filesystem::last_write_time(file, std::filesystem::last_write_time(file) - std::chrono::hours(age));
  }
  const auto left_after = [&](const PruningRule& rule) {
    prune_records(place.path(), rule);
    std::string initials;
    for (const std::string& id : ids)
      initials += std::filesystem::exists(place.path() + "/" + id) ? id.substr(0, 1) : "";
    return initials;
  };
  CHECK(left_after({.max_records = 3}) == "bcd");
  CHECK(left_after({.max_records = 1}) == "bcd");
  CHECK(left_after({.max_bytes = 25'000, .interval = {}}) == "bc");
}

TEST_CASE("blame: an incident counts once, and only against a host that it singles out") {
  const RankHosts hosts({"a", "b"}, {2, 2});
  BlameCounter counter;
  const auto tell = [&](const char* event, const std::vector<int>& culprits) {
    counter.add({event, {{"culprits", culprits}}}, hosts);
  };
  for (const char* event : {"stall", "stall", "stall_cleared", "stall", "stall_shutdown", "failure"})
    tell(event, {2, 3});
  tell("launch", {});
  tell("step_limit", {0, 1, 2, 3});
  counter.add({"gpu_error", {{"host", std::string("a")}, {"xid", 31}}}, hosts);
  tell("failure", {3});
  CHECK(counter.counts() == BlameCounts{{"b", {{"stalls", 2}, {"failures", 1}}}});
}

TEST_CASE("steps: an interval has the true mean, with a stall that the recent mean has forgotten") {
  StepMeter meter;
  CHECK(meter.advance({}, 100).count == 0);
  CHECK(meter.advance({.done = 2, .since_last = 1, .mean = 2, .mean_busy = 1}, 110).seconds == 4);
  const wire::StepInterval steps = meter.advance({.done = 12, .since_last = 1, .mean = 2, .mean_busy = 0.5}, 190);
  CHECK((steps.count == 10 && steps.seconds == 80 && steps.busy == 5 && steps.waiting == 15));
  CHECK(meter.advance({.done = 12, .since_last = 2, .mean = 2}, 191).count == 0);
  CHECK(meter.advance({.done = 3, .since_last = 0, .mean = 1}, 200).count == 3);
}

TEST_CASE("stragglers: a rank counts once it has been slow in three rows running") {
  const std::vector<wire::StepInterval> even(3, {10, 1, 0.3, 0.7});
  std::vector<wire::StepInterval> uneven = even;
  uneven[2].busy = 1;
  StragglerTally tally;
  for (const auto& row : {uneven, uneven, even, uneven, uneven}) CHECK(tally.add(row).empty());
  CHECK(tally.add(uneven) == std::vector{2});
  CHECK(tally.add(uneven).empty());
  CHECK(tally.ranks()[2].steps == 40);
}

TEST_CASE("samples: a week of 1,000 ranks takes less than 32 MiB") {
  const RankHosts hosts(std::vector<std::string>(125, "host"), std::vector(125, 8));
  SampleRow row(hosts);
  for (int rank = 0; rank < 1000; ++rank)
    row.add(rank / 8, {{{.rank = rank, .steps = {12345, 123.45, 12.345, 111.11}, .resident_bytes = 1ULL << 36}}});
  std::size_t rows = 0;
  for (Seconds age{}; age < std::chrono::weeks(1); age += row_length(age, 1000)) ++rows;
  CHECK(rows * row.line(1.8e9, 0).size() < std::size_t{32} << 20);
}

}  // namespace
}  // namespace hvdrun
