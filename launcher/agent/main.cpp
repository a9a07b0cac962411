#include <fmt/core.h>

#include <csignal>
#include <cstdlib>

#include "common/version.hpp"
#include "launcher/agent/agent.hpp"
#include "launcher/agent/guardian.hpp"
#include "launcher/base/exit_status.hpp"
#include "launcher/os/resource_limits.hpp"
#include "launcher/os/system.hpp"

int main(int argc, char** argv) {
  try {
    if (argc == 2 && std::string_view(argv[1]) == "--version") {
      fmt::print("{}\n", hvd::common::version());
      return EXIT_SUCCESS;
    }
    if (argc > 1 || ::isatty(STDIN_FILENO) != 0) {
      fmt::print(stderr, "hvd-agent: hvdrun starts this program on each host, with no argument and no terminal\n");
      return hvdrun::exit_status::kUsage;
    }
    hvdrun::occupy_standard_descriptors();
    hvdrun::keep_spare_heap();
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);
    return hvdrun::run_under_guardian(argv[0], hvdrun::run_agent);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "hvd-agent: %s\n", hvdrun::with_descriptor_limit(error.what()).c_str());
    return EXIT_FAILURE;
  }
}
