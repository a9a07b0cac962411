#include "launcher/hosts/network_choice.hpp"

#include <fmt/core.h>

#include <functional>

#include "tests/unit/catch.hpp"

namespace hvdrun {
namespace {

using Path = NetworkChoice::Path;

/// Each host has loopback, a docker bridge, a slow network and a fast one.
std::vector<HostNetwork> two_networks(int count) {
  std::vector<HostNetwork> hosts;
  for (int host = 0; host < count; ++host) {
    const std::string tail = fmt::format("{}.{}", host / 250, host % 250 + 1);
    hosts.push_back({tail,
                     {{"lo", "127.0.0.1", 8},
                      {"docker0", "172.17.0.1", 16, 999999},
                      {"eth0", "10.1." + tail, 16, 1000},
                      {"ib0", "10.2." + tail, 16, 100000}}});
  }
  return hosts;
}

NetworkChoice::Outcome probed(NetworkChoice choice, const std::function<bool(const Path&)>& works) {
  for (const Path& path : choice.probes()) choice.record(path.from, path.to, path.address, works(path) ? "" : "broken");
  return choice.outcome().value();
}

std::string interfaces_of(const NetworkChoice::Outcome& outcome) {
  std::string names;
  for (const InterfaceAddress& address : outcome.chosen) names += address.interface + " ";
  return names;
}

bool is_fast(const Path& path) { return path.address.starts_with("10.2."); }

TEST_CASE("network: the fastest common subnet wins without waiting for the others") {
  NetworkChoice choice(two_networks(3), {}, false);
  for (const Path& path : choice.probes()) {
    CHECK(path.address.starts_with("10."));
    if (!is_fast(path)) choice.record(path.from, path.to, path.address, "");
  }
  CHECK_FALSE(choice.outcome());
  NetworkChoice fast_first(two_networks(3), {}, false);
  for (const Path& path : fast_first.probes()) {
    if (is_fast(path)) fast_first.record(path.from, path.to, path.address, "");
  }
  CHECK(interfaces_of(fast_first.outcome().value()) == "ib0 ib0 ib0 ");
  choice.expire();
  CHECK(interfaces_of(choice.outcome().value()) == "eth0 eth0 eth0 ");
}

TEST_CASE("network: one broken link moves every host") {
  const auto outcome =
      probed({two_networks(4), {}, false}, [](const Path& path) { return !is_fast(path) || path.to != 2; });
  CHECK(outcome.works());
  CHECK(interfaces_of(outcome) == "eth0 eth0 eth0 eth0 ");
}

TEST_CASE("network: the user's order beats speed") {
  const auto any = [](const Path&) { return true; };
  CHECK(interfaces_of(probed({two_networks(2), {"10.1.0.0/16", "ib0"}, false}, any)) == "eth0 eth0 ");
  CHECK(probed({two_networks(2), {"docker0"}, false}, any).without_candidate == std::vector{0, 1});
}

TEST_CASE("network: routed hosts do not take a network that only their rack has") {
  std::vector<HostNetwork> hosts = two_networks(8);
  for (int host = 0; host < 8; ++host) {
    hosts[host].addresses[2].prefix_length = 32;
    hosts[host].addresses[3] = {"ib0", fmt::format("10.2.{}.{}", host / 4, host), 24, 100000};
  }
  const auto outcome =
      probed({hosts, {}, false}, [](const Path& path) { return !is_fast(path) || path.from / 4 == path.to / 4; });
  CHECK(outcome.works());
  CHECK(interfaces_of(outcome).find("ib0") == std::string::npos);
}

TEST_CASE("network: hosts on one machine need no probe") {
  const std::vector<HostNetwork> hosts(2, two_networks(1).front());
  const NetworkChoice choice(hosts, {}, false);
  CHECK(choice.probes().empty());
  CHECK(interfaces_of(choice.outcome().value()) == "lo lo ");
}

TEST_CASE("network: probes grow with the hosts unless every pair is asked for") {
  CHECK(NetworkChoice(two_networks(2000), {}, false).probes().size() == 2000UL * 2 * 2);
  const auto outcome =
      probed({two_networks(6), {}, true}, [](const Path& path) { return path.from != 1 || path.to != 4; });
  REQUIRE(outcome.broken.size() == 1);
  CHECK((outcome.broken[0].from == 1 && outcome.broken[0].to == 4));
}

TEST_CASE("network: an earlier choice is reused only if it is still possible") {
  const NetworkChoice choice(two_networks(2), {}, false);
  CHECK(interfaces_of(choice.reuse({"10.1.0.1", "10.1.0.2"}).value()) == "eth0 eth0 ");
  CHECK_FALSE(choice.reuse({"10.1.0.1", "10.1.0.9"}));
  CHECK_FALSE(choice.reuse({"10.1.0.1"}));
}

}  // namespace
}  // namespace hvdrun
