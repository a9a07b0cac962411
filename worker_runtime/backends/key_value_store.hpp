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

  /// The first call of a rank other than 0: leaves a value for rank 0, and waits for its answer as get() does.
  virtual std::optional<std::string> ask_rank_0(const std::string& key, const std::string& value,
                                                const std::string& answer_key, std::chrono::milliseconds limit,
                                                Interruption& interruption) {
    put(key, value);
    return get(answer_key, limit, interruption);
  }
};

}  // namespace hvd::detail
