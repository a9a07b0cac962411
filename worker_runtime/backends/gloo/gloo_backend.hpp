#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "worker_runtime/backends/backend.hpp"

namespace hvd::detail {

/// The job's key-value store, through which Gloo's ranks find each other.
class KeyValueStore : common::Pinned {
 public:
  virtual ~KeyValueStore() = default;

  virtual void put(const std::string& key, const std::string& value) = 0;
  /// Waits for the key to be set. Nothing after `limit`; throws PeerLostError when interrupted.
  virtual std::optional<std::string> get(const std::string& key, std::chrono::milliseconds limit,
                                         Interruption& interruption) = 0;
};

struct GlooSettings {
  int rank = 0;
  int size = 0;
  std::string interface;  ///< If set, it is used in place of the address.
  std::string address;
  double timeout_seconds = 0;  ///< For connecting and for each wait within a transfer; 0 for none.
};

/// Every rank must be known to be making this call, since connecting has a time limit. The store must outlive the
/// backend and its subgroups.
std::unique_ptr<Backend> open_gloo_world(const GlooSettings& settings, KeyValueStore& store,
                                         Interruption& interruption);

}  // namespace hvd::detail
