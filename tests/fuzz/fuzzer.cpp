// libFuzzer's entry, for the target that HVD_FUZZ_TARGET names. See scripts/fuzz.
#include <cstdint>
#include <cstdlib>

#include "tests/fuzz/targets.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const char* const name = std::getenv("HVD_FUZZ_TARGET");
  static const hvdrun::fuzz::Target target = hvdrun::fuzz::targets().at(name != nullptr ? name : "");
  target({reinterpret_cast<const char*>(data), size});
  return 0;
}
