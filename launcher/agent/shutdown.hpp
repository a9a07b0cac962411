#pragma once

#include <array>
#include <optional>

#include "common/files.hpp"
#include "launcher/agent/driver_link.hpp"
#include "launcher/agent/rank_service.hpp"

namespace hvdrun {

/// The end of the job on this host: stops all processes, removes the job's directories, confirms that to the driver,
/// and stops the event loop.
class Shutdown : NonMovable {
 public:
  Shutdown(EventLoop& loop, const JobDirectories& directories, DriverLink& driver)
      : loop_(loop), directories_(directories), driver_(driver) {}

  bool has_begun() const { return stopper_.has_value(); }
  /// Can be called again, with a harsher ending. `ranks` is null before the host's set-up.
  void begin(wire::Ending how, RankService* ranks, double grace_seconds);
  /// Call whenever children have been reaped.
  void check_processes();
  /// Like Mailbox::offload, but the directories are not removed until the work has returned.
  void offload(std::function<Callback()> work);

  /// Work to do once no process is left, which calls its argument when it is done. The last added comes first.
  void before_confirming(std::function<void(Callback)> work) { last_work_.push_back(std::move(work)); }

 private:
  void finish_when_idle();

  EventLoop& loop_;
  const JobDirectories& directories_;
  DriverLink& driver_;
  Mailbox mailbox_{loop_};
  /// Closed when the shutdown begins, so that it can read /proc even at the limit on open files.
  std::optional<std::array<Pipe, 2>> spare_descriptors_{std::in_place};
  int offloaded_ = 0;
  std::vector<std::function<void(Callback)>> last_work_;
  RankService* ranks_ = nullptr;
  std::optional<TreeStopper> stopper_;
  std::optional<bool> are_processes_gone_;  ///< Set once the stopper is done.
  bool is_finished_ = false;
};

}  // namespace hvdrun
