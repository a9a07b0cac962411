#pragma once

#include <hvd/store.hpp>
#include <memory>
#include <mutex>

#include "worker_runtime/backends/key_value_store.hpp"

namespace hvd::detail {

/// One session's keys in a hvd::Store. Whatever that throws becomes a PeerLostError.
///
/// The store may hold the keys of earlier sessions, also of ones that failed to start. So rank 0 publishes a random
/// prefix for each. Another rank follows the latest one, unless it is answered already, or has this rank's question.
class PolledStore : public KeyValueStore {
 public:
  PolledStore(std::shared_ptr<Store> store, int rank, int size);

  void put(const std::string& key, const std::string& value) override { set(prefix_ + key, value); }
  std::optional<std::string> get(const std::string& key, std::chrono::milliseconds limit,
                                 Interruption& interruption) override;
  std::optional<std::string> ask_rank_0(const std::string& key, const std::string& value, const std::string& answer_key,
                                        std::chrono::milliseconds limit, Interruption& interruption) override;

 private:
  void set(const std::string& full_key, const std::string& value);
  std::optional<std::string> try_get(const std::string& full_key);

  std::mutex mutex_;
  std::shared_ptr<Store> store_;
  std::string latest_key_;
  std::string prefix_;
};

}  // namespace hvd::detail
