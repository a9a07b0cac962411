#pragma once

#include <array>
#include <map>
#include <set>
#include <string>

#include "launcher/history/rank_hosts.hpp"
#include "launcher/history/summary.hpp"
#include "launcher/supervisor/actions.hpp"

namespace hvdrun {

/// The reasons in BlameCounts.
namespace blame {
inline constexpr const char* kFailure = "failures";
inline constexpr const char* kStall = "stalls";
inline constexpr const char* kUnreachable = "unreachable";
inline constexpr const char* kGpuError = "gpu_errors";
inline constexpr const char* kStraggler = "stragglers";
inline constexpr std::array kReasons = {kFailure, kStall, kUnreachable, kGpuError, kStraggler};
}  // namespace blame

/// Counts against hosts what a job's events say. An incident counts once, by its first event: a stall that is reported
/// twice and then ends the job is one stall.
class BlameCounter {
 public:
  /// Both return whether the counts have changed.
  bool add(const action::LogEvent& event, const RankHosts& hosts);
  bool add(const std::string& host, const char* reason);

  const BlameCounts& counts() const { return counts_; }

 private:
  bool add_culprits(const action::LogEvent& event, const RankHosts& hosts, const char* reason);

  BlameCounts counts_;
  std::map<std::string, std::string> incidents_;  ///< The reasons of those under way, by host.
  std::set<std::string> straggling_hosts_;        ///< In this generation.
};

}  // namespace hvdrun
