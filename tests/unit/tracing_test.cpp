#include <random>

#include "common/memory_file.hpp"
#include "launcher/agent/monitor/clock_map.hpp"
#include "launcher/tracing/chrome_trace.hpp"
#include "launcher/tracing/profile.hpp"
#include "tests/unit/catch.hpp"
#include "worker_runtime/protocol/trace_page.hpp"

using namespace hvdrun;

TEST_CASE("tracing: a drifting clock is followed, and what was mapped stays") {
  constexpr std::int64_t kSecond = 1'000'000'000;
  const auto driver_time = [](std::int64_t own) { return own + own / 20'000 + 86'400 * kSecond; };
  std::mt19937 random(1);
  const auto delay = [&] {
    return 100'000 + static_cast<std::int64_t>(std::exponential_distribution(1 / 2e5)(random));
  };
  ClockMap clock;
  std::vector<std::pair<std::int64_t, std::int64_t>> mapped;
  for (std::int64_t now = kSecond; now < 3600 * kSecond; now += kSecond) {
    const std::int64_t arrived = now + delay();
    const std::int64_t back = arrived + delay() + (random() % 10 == 0 ? kSecond / 2 : 0);
    clock.add_round_trip(now, driver_time(arrived), back);
    if (now < 8 * kSecond) continue;
    mapped.emplace_back(back + 1000, clock(back + 1000));
    REQUIRE(std::abs(mapped.back().second - driver_time(back + 1000)) < 1'000'000);
  }
  for (const auto& [own, image] : mapped) REQUIRE(clock(own) == image);
}

TEST_CASE("tracing: a page full of garbage does no harm") {
  const Mapping mapping(create_memory_file("test", sizeof(protocol::TracePage)).get(), sizeof(protocol::TracePage));
  std::mt19937 random(1);
  for (std::byte& byte : mapping.bytes()) byte = static_cast<std::byte>(random());
  protocol::TraceReader reader(mapping.as<protocol::TracePage>());
  wire::TraceChunk chunk{.spans = reader.take_spans(1 << 30)};
  chunk.new_names = reader.take_names();
  chunk.tallies = reader.tallies();
  chunk.totals = reader.totals();
  CHECK(chunk.spans.size() == protocol::TracePage::kSpans);
  CHECK(chunk.new_names.size() == protocol::TracePage::kNames);
  CHECK_MENTIONS(std::string(ChromeTrace(0).events_of("ash", chunk)), " on ash");
  Profile profile({});
  profile.add("ash", chunk);
  CHECK_MENTIONS(profile.report(2).text, "shorter ones, which --events lists");
}

TEST_CASE("tracing: the profile's table") {
  using protocol::SpanRole;
  constexpr std::int64_t kMs = 1'000'000;
  Profile profile({"bias"});
  for (const int rank : {0, 1}) {
    const std::int64_t waiting = rank == 0 ? 700 * kMs : 100 * kMs;
    wire::TraceChunk chunk{.worker = rank,
                           .new_names = {{SpanRole::reading, "", "load"},
                                         {SpanRole::collective, "allreduce", "fc1"},
                                         {SpanRole::section, "", "add_bias"}},
                           .totals = {rank, kMs, 1001 * kMs, 100 * kMs, waiting, 10, 500},
                           .tallies = {{10, 100 * kMs}, {10, waiting, 50 * kMs}, {10, kMs}}};
    profile.add("ash", chunk);
    // Later sums replace earlier ones. Rank 1's host is lost.
    chunk.new_names.clear();
    chunk.is_last = rank == 0;
    profile.add("ash", chunk);
  }
  CHECK(profile.report(2).text == R"(profile of 2 ranks: 1.00 s, 10 steps, 1000 samples, 1000.0 samples/s
NAME  KIND       CALLS  TOTAL      PER STEP  PER SAMPLE  SHARE  TRANSFER
fc1   allreduce  20     800.00 ms  40.00 ms  800.00 us   40.0%  100.00 ms
load  reading    20     200.00 ms  10.00 ms  200.00 us   10.0%  -
reading 10.0%, computing 50.0%, waiting for peers 40.0%
slowest: rank 1 on ash, busy for 1.80 ms a sample
straggler: rank 1 on ash is busy for 90.00 ms a step, and the median rank for 30.00 ms)");
}
