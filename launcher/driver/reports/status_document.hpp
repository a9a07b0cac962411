// What a job answers to --status and --stacks.
#pragma once

#include <string>
#include <vector>

#include "launcher/driver/reports/live_figures.hpp"
#include "launcher/supervisor/actions.hpp"

namespace hvdrun {

/// Members are only added within a format, so any version can show any other's job.
inline constexpr int kStatusFormat = 1;

struct StatusHeader {
  std::string job_id;
  std::vector<std::string> command;
  Seconds uptime{};
};

std::string status_document(const StatusHeader& job, const action::ShowStatus& status, const LiveFigures& figures);
std::string stacks_document(const action::ShowStacks& stacks);

}  // namespace hvdrun
