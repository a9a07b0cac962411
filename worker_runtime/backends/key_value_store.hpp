#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "worker_runtime/backends/interruption.hpp"

namespace hvd::detail {

/// The job's key-value store, through which the ranks find each other. Safe from any thread.
class KeyValueStore : common::NonMovable {
 public:
  virtual ~KeyValueStore() = default;

  virtual void put(const std::string& key, const std::string& value) = 0;
  /// Says that a get() will follow, so that the round trips for many keys can overlap.
  virtual void prefetch(const std::string& /*key*/) {}
  /// Waits for the key to be set. Nothing after `limit`; throws when interrupted.
  virtual std::optional<std::string> get(const std::string& key, std::chrono::milliseconds limit,
                                         Interruption& interruption) = 0;
};

}  // namespace hvd::detail
