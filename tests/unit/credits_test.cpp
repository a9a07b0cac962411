#include "launcher/driver/output/credits.hpp"

#include "tests/unit/catch.hpp"

namespace hvdrun {
namespace {

TEST_CASE("credits: they are returned a quarter of a window at a time") {
  CreditWindow window(window_per_host(64), 1);
  CHECK(window.release(5000, 64) == 0);
  CHECK(window.release(5000, 64) == 10000);
  CHECK(window.release(5000, 64) == 0);
}

TEST_CASE("credits: a window grows by no more than was written") {
  CHECK(CreditWindow(window_per_host(64), 1).release(10000, 1) == 20000);
}

TEST_CASE("credits: a window follows the number of hosts, and never leaves a host without room") {
  for (const std::uint32_t unit : {1, 40}) {
    CreditWindow window(window_per_host(64), unit);
    std::int64_t room = window_per_host(64) / unit;
    for (const int hosts : {64, 1, 8, 3, 4096}) {
      std::int64_t least = room;
      for (int message = 0; message < 50'000; ++message) {
        room += std::int64_t{window.release(100, hosts)} - 100;
        least = std::min(least, room);
      }
      const std::int64_t share = window_per_host(std::min(hosts, 64)) / unit;
      CHECK(least > 0);
      CHECK((room <= share && room >= share * 3 / 4));
    }
  }
}

}  // namespace
}  // namespace hvdrun
