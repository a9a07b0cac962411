// usage: scenarios NAME
#include "scenarios.hpp"

int main(int argc, char** argv) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  Scenarios all = semantic_scenarios();
  all.merge(lifetime_scenarios());
  all.merge(handle_scenarios());
  all.merge(message_scenarios());
  all.merge(dropped_scenarios());
  all.merge(fork_scenarios());
  all.merge(tuning_scenarios());
  all.merge(recorded_scenarios());
  all.at(argc > 1 ? argv[1] : "")();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
