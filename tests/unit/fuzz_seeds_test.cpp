#include <filesystem>

#include "common/files.hpp"
#include "tests/fuzz/targets.hpp"
#include "tests/unit/catch.hpp"

namespace hvdrun {
namespace {

TEST_CASE("fuzz: every seed, and every input that once failed") {
  for (const auto& [name, target] : fuzz::targets()) {
    for (const auto& seed : std::filesystem::directory_iterator(HVD_SOURCE_DIR "/tests/fuzz/seeds/" + name)) {
      INFO(seed.path().string());
      CHECK_NOTHROW(target(hvd::common::read_file(seed.path(), 1 << 20)));
    }
  }
}

}  // namespace
}  // namespace hvdrun
