#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "common/handles.hpp"
#include "worker_runtime/protocol/progress_page.hpp"
#include "worker_runtime/session/log.hpp"

namespace hvd::detail {

/// Under another launcher nobody reads the progress page, so this thread does, and logs what waits too long.
/// It sees only its own rank, and so cannot name the one that is missing.
class StallWarner : common::NonMovable {
 public:
  StallWarner(const protocol::ProgressPage& page, int rank, double warning_seconds, Log log);
  ~StallWarner();

 private:
  void watch();

  const protocol::ProgressPage& page_;
  int rank_;
  double warning_seconds_;
  Log log_;
  std::mutex mutex_;
  std::condition_variable stop_asked_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace hvd::detail
