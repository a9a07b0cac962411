#pragma once

#include <hvd/store.hpp>
#include <memory>
#include <mutex>

#include "worker_runtime/backends/key_value_store.hpp"

namespace hvd::detail {

/// One session's keys in a hvd::Store. Whatever that throws becomes a PeerLostError.
class PolledStore : public KeyValueStore {
 public:
  /// Takes the first prefix that this rank has not used, so that a later session finds none of an earlier one's keys.
  PolledStore(std::shared_ptr<Store> store, int rank, int size);

  void put(const std::string& key, const std::string& value) override;
  std::optional<std::string> get(const std::string& key, std::chrono::milliseconds limit,
                                 Interruption& interruption) override;

 private:
  std::optional<std::string> try_get(const std::string& key);

  std::mutex mutex_;
  std::shared_ptr<Store> store_;
  std::string prefix_;
};

}  // namespace hvd::detail
