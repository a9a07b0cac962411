#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <memory>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// Gives `begin` a callback for another thread to call once, and blocks until it does or the time is up.
inline void wait_for_callback(std::chrono::seconds limit, const std::function<void(std::function<void()>)>& begin) {
  const auto called = std::make_shared<std::promise<void>>();
  const std::future<void> future = called->get_future();
  begin([called] { called->set_value(); });
  future.wait_for(limit);
}

}  // namespace hvdrun
