#include "worker_runtime/rendezvous/polled_store.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <hvd/error.hpp>

namespace hvd::detail {
namespace {

[[noreturn]] void throw_store_error(const std::exception& error) {
  throw PeerLostError(fmt::format("the job's key-value store failed: {}", error.what()));
}

}  // namespace

PolledStore::PolledStore(std::shared_ptr<Store> store, int rank, int size) : store_(std::move(store)) {
  const std::string used = fmt::format("used/{}", rank);
  for (int session = 0; prefix_.empty() || try_get(used); ++session) prefix_ = fmt::format("hvd/{}/{}/", size, session);
  PolledStore::put(used, "1");
}

void PolledStore::put(const std::string& key, const std::string& value) try {
  const std::lock_guard lock(mutex_);
  store_->set(prefix_ + key, value);
} catch (const std::exception& error) {
  throw_store_error(error);
}

std::optional<std::string> PolledStore::try_get(const std::string& key) try {
  const std::lock_guard lock(mutex_);
  return store_->get(prefix_ + key);
} catch (const std::exception& error) {
  throw_store_error(error);
}

std::optional<std::string> PolledStore::get(const std::string& key, std::chrono::milliseconds limit,
                                            Interruption& interruption) {
  using namespace std::chrono_literals;
  const auto began = std::chrono::steady_clock::now();
  while (true) {
    if (std::optional<std::string> value = try_get(key)) return value;
    const auto waited = std::chrono::ceil<std::chrono::milliseconds>(std::chrono::steady_clock::now() - began);
    if (waited >= limit) return std::nullopt;
    interruption.wait_for(std::clamp(waited / 8, 1ms, 200ms));
    interruption.check();
  }
}

}  // namespace hvd::detail
