#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "worker_runtime/backends/interruption.hpp"

namespace hvd::detail {

/// The job's key-value store, through which the ranks of Gloo and NCCL find each other.
class KeyValueStore : common::NonMovable {
 public:
  virtual ~KeyValueStore() = default;

  virtual void put(const std::string& key, const std::string& value) = 0;
  /// Waits for the key to be set. Nothing after `limit`; throws PeerLostError when interrupted.
  virtual std::optional<std::string> get(const std::string& key, std::chrono::milliseconds limit,
                                         Interruption& interruption) = 0;
};

}  // namespace hvd::detail
