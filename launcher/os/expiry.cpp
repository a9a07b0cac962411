#include "launcher/os/expiry.hpp"

#include <fcntl.h>
#include <sys/stat.h>

namespace hvdrun {

Lease::Lease(EventLoop& loop, std::filesystem::path path, Callback after_renewal)
    : path_(std::move(path)), after_renewal_(std::move(after_renewal)), mailbox_(loop), timer_(loop) {
  renew();
}

void Lease::renew() {
  mailbox_.offload([path = path_, after_renewal = after_renewal_]() -> Callback {
    ::utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
    if (after_renewal) after_renewal();
    return [] {};
  });
  timer_.after(std::chrono::hours(1), [this] { renew(); });
}

void remove_expired(const std::filesystem::path& directory, std::chrono::hours age,
                    const std::function<bool(const std::string&)>& is_kept) {
  namespace fs = std::filesystem;
  const auto oldest = fs::file_time_type::clock::now() - age;
  std::error_code ignored;
  for (fs::directory_iterator entry(directory, ignored), end; entry != end; entry.increment(ignored)) {
    if (is_kept && is_kept(entry->path().filename())) continue;
    std::error_code problem;
    const fs::file_time_type time = entry->last_write_time(problem);
    if (!problem && time < oldest) fs::remove_all(entry->path(), ignored);
  }
}

}  // namespace hvdrun
