#pragma once

#include <deque>
#include <set>

#include "launcher/supervisor/job_context.hpp"
#include "launcher/supervisor/startup/measurements.hpp"

namespace hvdrun {

/// Carries out --measure, in rounds. First the hosts compute; those that share a kernel take turns. Then in each round
/// every machine sends to the one a fixed distance on in the list, which covers all pairs of up to 9 machines. At last,
/// what has been slow is tried again alone, since the tests may have slowed each other, and its better figures stand.
class Measurer {
 public:
  /// `addresses` is by host, and empty for one that is left out.
  Measurer(JobContext& job, const std::vector<InterfaceAddress>& addresses);

  /// Begins the next round if it is due. Returns whether all are over.
  bool advance();
  Seconds next_deadline() const { return deadline_; }

  void record(int host, const wire::HostMeasured& measured);
  void record(int from, const wire::LinkMeasured& measured);
  const Measurements& measurements() const { return measurements_; }

 private:
  struct Round {
    std::set<int> hosts{};
    std::set<Measurements::Link> links{};
  };

  void plan_links(const std::vector<int>& machines);
  void plan_second_tries();
  void begin(Round round);

  JobContext& job_;
  std::vector<InterfaceAddress> addresses_;
  std::deque<Round> planned_;
  Round awaited_;
  bool has_planned_second_tries_ = false;
  Seconds deadline_ = kNever;
  Measurements measurements_;
};

}  // namespace hvdrun
