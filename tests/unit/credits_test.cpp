#include "launcher/driver/credits.hpp"

#include "tests/unit/catch.hpp"

namespace hvdrun {
namespace {

TEST_CASE("credits: output is paid back by the quarter of a window, for each stream") {
  Credits credits(4000);
  CHECK_FALSE(credits.for_output({wire::Stream::out, 600}));
  CHECK_FALSE(credits.for_output({wire::Stream::err, 600}));
  CHECK(credits.for_output({wire::Stream::out, 600}).value().bytes == 1200);
  CHECK_FALSE(credits.for_output({wire::Stream::out, 600}));
}

TEST_CASE("credits: the window for spans follows the number of hosts") {
  const auto spans_among = [](int hosts) { return static_cast<int>(window_among(hosts) / sizeof(protocol::Span)); };
  Credits credits(window_among(64));
  int window = spans_among(64);
  const auto settle_with = [&](int hosts) {
    for (int chunk = 0; chunk < 1000; ++chunk) {
      window += static_cast<int>(credits.for_spans(100, hosts).value_or(wire::TraceCredit{}).spans) - 100;
    }
    return window;
  };
  for (const int hosts : {64, 1, 8, 3, 64}) CHECK(std::abs(settle_with(hosts) - spans_among(hosts)) <= 1);
  CHECK(settle_with(4096) == spans_among(64));
  CHECK_FALSE(credits.for_spans(0, 64));
}

}  // namespace
}  // namespace hvdrun
