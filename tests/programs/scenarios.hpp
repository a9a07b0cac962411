#pragma once

#include <hvd/hvd.hpp>
#include <map>
#include <string>

#include "expect.hpp"

/// By name. Each makes its own session, and prints what the test looks at.
using Scenarios = std::map<std::string, void (*)()>;

Scenarios semantic_scenarios();
Scenarios lifetime_scenarios();
Scenarios handle_scenarios();
Scenarios message_scenarios();
Scenarios dropped_scenarios();
Scenarios fork_scenarios();
Scenarios tuning_scenarios();
Scenarios recorded_scenarios();

inline int count_ranks(hvd::Communicator& group, const std::string& name = "") {
  int one = 1;
  group.allreduce(std::span(&one, 1), {.name = name, .op = hvd::Op::sum});
  return one;
}
