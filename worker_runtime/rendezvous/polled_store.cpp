#include "worker_runtime/rendezvous/polled_store.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <hvd/error.hpp>
#include <random>

namespace hvd::detail {
namespace {

[[noreturn]] void throw_store_error(const std::exception& error) {
  throw PeerLostError(fmt::format("the job's key-value store failed: {}", error.what()));
}

template <class Attempt>
std::optional<std::string> poll_until(const Attempt& attempt, std::chrono::milliseconds limit,
                                      Interruption& interruption) {
  using namespace std::chrono_literals;
  const auto began = std::chrono::steady_clock::now();
  while (true) {
    if (std::optional<std::string> value = attempt()) return value;
    const auto waited = std::chrono::ceil<std::chrono::milliseconds>(std::chrono::steady_clock::now() - began);
    if (waited >= limit) return std::nullopt;
    interruption.wait_for(std::clamp(waited / 8, 1ms, 200ms));
    interruption.check();
  }
}

}  // namespace

PolledStore::PolledStore(std::shared_ptr<Store> store, int rank, int size)
    : store_(std::move(store)), latest_key_(fmt::format("hvd/{}/latest", size)) {
  if (rank != 0) return;
  std::random_device random;
  prefix_ = fmt::format("hvd/{:08x}{:08x}/", random(), random());
  set(latest_key_, prefix_);
}

void PolledStore::set(const std::string& full_key, const std::string& value) try {
  const std::lock_guard lock(mutex_);
  store_->set(full_key, value);
} catch (const std::exception& error) {
  throw_store_error(error);
}

std::optional<std::string> PolledStore::try_get(const std::string& full_key) try {
  const std::lock_guard lock(mutex_);
  return store_->get(full_key);
} catch (const std::exception& error) {
  throw_store_error(error);
}

std::optional<std::string> PolledStore::get(const std::string& key, std::chrono::milliseconds limit,
                                            Interruption& interruption) {
  return poll_until([&] { return try_get(prefix_ + key); }, limit, interruption);
}

std::optional<std::string> PolledStore::ask_rank_0(const std::string& key, const std::string& value,
                                                   const std::string& answer_key, std::chrono::milliseconds limit,
                                                   Interruption& interruption) {
  std::string seen;
  const auto attempt = [&]() -> std::optional<std::string> {
    if (auto answer = prefix_.empty() ? std::nullopt : try_get(prefix_ + answer_key)) return answer;
    const std::string latest = try_get(latest_key_).value_or("");
    if (latest == seen) return std::nullopt;
    seen = latest;
    if (try_get(latest + answer_key) || try_get(latest + key)) return std::nullopt;
    prefix_ = latest;
    put(key, value);
    return std::nullopt;
  };
  return poll_until(attempt, limit, interruption);
}

}  // namespace hvd::detail
