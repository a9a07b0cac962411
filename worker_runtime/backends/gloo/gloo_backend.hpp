#pragma once

#include <memory>
#include <string>

#include "worker_runtime/backends/backend.hpp"
#include "worker_runtime/backends/key_value_store.hpp"

namespace hvd::detail {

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
