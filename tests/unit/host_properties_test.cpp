// What must hold for any host list, on random ones. A failure names its seed.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/hosts/placement.hpp"
#include "tests/unit/catch.hpp"

namespace hvdrun {
namespace {

constexpr unsigned kSeeds = 1000;

class RandomHosts {
 public:
  explicit RandomHosts(unsigned seed) : random_(seed) {
    for (int number = between(1, 12); number > 0; --number) {
      Host host{one_of({"ash", "Elm-", "r1.n", "a_", "10.0.0.", "fd00::"}) + std::to_string(number), between(1, 9)};
      if (sometimes()) host.user = one_of({"ann", "a.b-c_d"});
      if (sometimes()) host.port = between(1, 65535);
      if (sometimes()) host.gpus = {between(0, 7), between(0, 7)};
      if (sometimes()) host.address = one_of({"10.1.2.3", "fd01::7"});
      if (sometimes()) host.wdir = one_of({"/data", "/two words", "/a,b # c=d"});
      hosts.push_back(host);
    }
  }

  int between(int least, int most) { return least + static_cast<int>(random_() % (most - least + 1)); }

  /// In a mixture of all dialects. Some of a host's slots can come in a second entry, at the end.
  std::string text() {
    std::string first;
    std::string repeats;
    for (const Host& host : hosts) {
      const int later = sometimes() ? between(0, host.slots - 1) : 0;
      first += entry(host, host.slots - later) + one_of({"\n", ",", " , ", "\n\n", " # x:9\n"});
      if (later > 0) repeats += entry(host, later) + "\n";
    }
    return first + repeats;
  }

  std::vector<Host> hosts;

 private:
  bool sometimes() { return between(0, 2) == 0; }
  std::string one_of(const std::vector<std::string>& texts) { return texts[random_() % texts.size()]; }

  std::string entry(const Host& host, int slots) {
    const bool is_ipv6 = host.name.find(':') != std::string::npos;
    const bool user_leads = !host.user.empty() && sometimes();
    const std::string start = (user_leads ? host.user + "@" : "") + (is_ipv6 ? "[" + host.name + "]" : host.name) +
                              one_of({":", " ", " slots=", "\tSLOTS=", " cpu=", " max_slots="}) + std::to_string(slots);
    std::vector<std::string> keys;
    if (!host.user.empty() && !user_leads) keys.push_back(" user=" + host.user);
    if (host.port) keys.push_back(fmt::format(" port={}", *host.port));
    if (!host.gpus.empty()) keys.push_back(fmt::format(" gpus={}", fmt::join(host.gpus, ",")));
    if (!host.address.empty()) keys.push_back(one_of({" address=", " ifhn="}) + host.address);
    if (!host.wdir.empty()) keys.push_back(fmt::format(" wdir=\"{}\"", host.wdir));
    std::shuffle(keys.begin(), keys.end(), random_);
    return start + join(keys, "");
  }

  std::mt19937 random_;
};

TEST_CASE("properties: hosts that are written in any dialects are read back the same") {
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    RandomHosts made(seed);
    const std::string text = made.text();
    INFO("seed " << seed << ":\n" << text);
    REQUIRE(parse_host_list(text, "-H", {}).hosts == made.hosts);
  }
}

TEST_CASE("properties: numbers that are written as ranges are read back the same") {
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    RandomHosts dice(seed);
    std::vector<int> numbers = {dice.between(0, 120)};
    while (dice.between(0, 20) > 0) numbers.push_back(numbers.back() + std::max(dice.between(-3, 4), 1));
    const HostList list = parse_host_list("n[" + number_ranges(numbers) + "]:2", "-H", {});
    INFO("seed " << seed);
    REQUIRE(list.hosts.size() == numbers.size());
    for (std::size_t at = 0; at < numbers.size(); ++at)
      REQUIRE(list.hosts[at] == Host{fmt::format("n{}", numbers[at]), 2});
  }
}

/// By counting over all ranks, which is slow and plainly right.
RankPlace place_by_definition(const std::vector<std::pair<int, int>>& seats, int rank) {
  RankPlace place{.host = seats[rank].first, .local_rank = seats[rank].second};
  for (const auto& [host, local_rank] : seats) {
    place.local_size += host == place.host ? 1 : 0;
    place.cross_size += local_rank == place.local_rank ? 1 : 0;
    place.cross_rank += local_rank == place.local_rank && host < place.host ? 1 : 0;
  }
  return place;
}

TEST_CASE("properties: ranks fill the hosts in order, and each knows its place") {
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    RandomHosts made(seed);
    INFO("seed " << seed);
    std::vector<std::pair<int, int>> seats;
    for (int host = 0; host < std::ssize(made.hosts); ++host) {
      for (int slot = 0; slot < made.hosts[host].slots; ++slot) seats.emplace_back(host, slot);
    }
    const HostList list{.hosts = made.hosts};
    const int slots = static_cast<int>(seats.size());
    REQUIRE(Placement(list, std::nullopt).rank_count() == slots);
    REQUIRE_THROWS_AS(Placement(list, slots + 1), UsageError);

    seats.resize(made.between(1, slots));
    const Placement placement(list, static_cast<int>(seats.size()));
    const std::vector<RankPlace> places = rank_places(placement.ranks_per_host());
    REQUIRE((places.size() == seats.size() && placement.host_count() == seats.back().first + 1));
    for (int rank = 0; rank < std::ssize(places); ++rank) {
      const RankPlace& place = places[rank];
      REQUIRE(place == place_by_definition(seats, rank));
      REQUIRE((placement.host_of(rank) == place.host && placement.first_rank(place.host) == rank - place.local_rank));
    }
  }
}

}  // namespace
}  // namespace hvdrun
