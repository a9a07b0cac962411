#include "launcher/driver/plan/network_cache.hpp"

#include "tests/unit/catch.hpp"
#include "tests/unit/scratch_directory.hpp"

namespace hvdrun {
namespace {

using std::chrono::minutes;

TEST_CASE("network cache: holds for an hour and for the same hosts") {
  const ScratchDirectory directory;
  const Environment variables = {{"XDG_CACHE_HOME", directory.path()}};
  const NetworkCache cache(variables, {{"a"}, {"b"}}, {});
  const KnownNetwork known{"print", {"10.0.0.1", "10.0.0.2"}};
  const NetworkCache::Time saved(std::chrono::hours(1000));
  CHECK_FALSE(cache.load(saved));
  cache.store(known, saved);
  CHECK(cache.load(saved + minutes(59)) == known);
  CHECK_FALSE(cache.load(saved + minutes(60)));
  CHECK_FALSE(cache.load(saved - minutes(1)));
  CHECK_FALSE(NetworkCache(variables, {{"a"}, {"c"}}, {}).load(saved));
  CHECK_FALSE(NetworkCache(variables, {{"a"}, {"b"}}, {"ib0"}).load(saved));
}

TEST_CASE("network cache: reads format 1 and ignores anything else") {
  const ScratchDirectory directory;
  const NetworkCache cache({{"XDG_CACHE_HOME", directory.path()}}, {{"a"}, {"b"}}, {});
  const auto after_writing = [&](const std::string& text) {
    cache.store({}, {});
    std::ofstream(std::filesystem::directory_iterator(directory.path() + "/hvdrun")->path()) << text;
    return cache.load({});
  };
  CHECK(after_writing(R"({"format":1,"saved":0,"fingerprint":"f","addresses":["::1"]})") == KnownNetwork{"f", {"::1"}});
  for (const std::string& text : {std::string(R"({"format":2,"saved":0,"fingerprint":"f","addresses":[]})"),
                                  std::string(R"({"format":1,"saved":0,"fingerprint":"f","addresses":7})"),
                                  std::string(), std::string("\xff"), std::string(100000, '[')}) {
    CHECK_FALSE(after_writing(text));
  }
}

TEST_CASE("network cache: a directory that cannot be written is no error") {
  const NetworkCache cache({{"XDG_CACHE_HOME", "/dev/null"}}, {{"a"}}, {});
  cache.store({}, {});
  CHECK_FALSE(cache.load({}));
}

}  // namespace
}  // namespace hvdrun
