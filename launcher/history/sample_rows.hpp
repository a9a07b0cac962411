// samples.jsonl: a JSON object a line, each of which sums up the agents' samples since the line before.
//
//   time, generation                        Unix seconds, and the `launch` event that gives the ranks and hosts
//   steps, seconds, busy, waiting           by rank, as in wire::StepInterval
//   memory_mib, gpu_percent, gpu_memory_mib by host: the peak, the mean and the peak; null where there was no sample
//
// A line covers a fixed share of the job's age, so the file grows with the logarithm of the job's length.
#pragma once

#include <string>
#include <vector>

#include "launcher/base/timeouts.hpp"
#include "launcher/history/rank_hosts.hpp"
#include "launcher/wire/samples.hpp"

namespace hvdrun {

/// How long a line that begins now is to last.
Seconds row_length(Seconds job_age, int ranks);

/// The line that is under way.
class SampleRow {
 public:
  explicit SampleRow(const RankHosts& hosts) : steps_(hosts.rank_count()), hosts_(hosts.host_count()) {}

  /// Its ranks must be the host's.
  void add(int host, const wire::HostSample& sample);

  bool is_empty() const { return is_empty_; }
  const std::vector<wire::StepInterval>& steps() const { return steps_; }
  std::string line(double time, int generation) const;

 private:
  struct HostSums {
    std::uint64_t memory_bytes = 0;
    std::uint64_t gpu_memory_bytes = 0;
    double gpu_percent = 0;
    int gpu_readings = 0;
  };

  std::vector<wire::StepInterval> steps_;
  std::vector<HostSums> hosts_;
  bool is_empty_ = true;
};

}  // namespace hvdrun
