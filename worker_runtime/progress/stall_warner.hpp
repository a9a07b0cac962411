#pragma once

#include "common/handles.hpp"
#include "worker_runtime/backends/runtime_thread.hpp"
#include "worker_runtime/protocol/progress_page.hpp"
#include "worker_runtime/session/log.hpp"

namespace hvd::detail {

/// Under another launcher nobody reads the progress page, so this thread does, and logs what waits too long.
/// It sees only its own rank, and so cannot name the one that is missing.
class StallWarner : common::NonMovable {
 public:
  StallWarner(const protocol::ProgressPage& page, int rank, double warning_seconds, Log log);

 private:
  void check();

  const protocol::ProgressPage& page_;
  int rank_;
  double warning_seconds_;
  double threshold_;
  Log log_;
  PeriodicThread thread_;
};

}  // namespace hvd::detail
