// Cached files expire by their modification time, which whoever uses them renews. Unlike a lock, that works between
// hosts on every file system.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>

#include "launcher/os/event_loop.hpp"

namespace hvdrun {

inline constexpr std::chrono::hours kCacheLifetime{7 * 24};

/// Renews a file or directory now and every hour, on another thread.
class Lease : NonMovable {
 public:
  /// `after_renewal` runs on that thread.
  Lease(EventLoop& loop, std::filesystem::path path, Callback after_renewal = {});

 private:
  void renew();

  std::filesystem::path path_;
  Callback after_renewal_;
  Mailbox mailbox_;
  Timer timer_;
};

/// Removes a directory's entries that are older than `age`, unless `is_kept` says so of their name. Ignores errors.
void remove_expired(const std::filesystem::path& directory, std::chrono::hours age,
                    const std::function<bool(const std::string&)>& is_kept = {});

}  // namespace hvdrun
