// What a record's samples say. Times are seconds since the job's start.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "launcher/history/straggler_tally.hpp"
#include "launcher/page/job_events.hpp"

namespace hvdrun {

struct JobSeries {
  /// Rows are merged into so few points that the page's size has a bound, however long the job. NaN is no figure.
  struct Point {
    struct Host {
      double memory_mib;
      double gpu_memory_mib;
      double gpu_percent_sum;
      int gpu_rows;
    };

    double time = 0;
    std::vector<wire::StepInterval> ranks;
    std::map<std::string, Host> hosts;
  };
  struct Straggler {
    double since = 0;
    StragglerTally::Rank sums;
  };

  /// Makes the best of a file that is missing or damaged.
  static JobSeries read(const Record& record, const JobEvents& events);

  std::vector<Point> points;
  std::map<std::pair<int, std::string>, Straggler> stragglers;  ///< By rank and host.
  double steps = 0;                                             ///< These three are of the mean rank.
  double busy_seconds = 0;
  double waiting_seconds = 0;
  int damaged_lines = 0;
};

}  // namespace hvdrun
