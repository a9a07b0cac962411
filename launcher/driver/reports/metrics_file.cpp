#include "launcher/driver/reports/metrics_file.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "common/earlier_files.hpp"
#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/driver/reports/metrics_text.hpp"
#include "launcher/os/blocking_wait.hpp"

namespace hvdrun {
namespace {

constexpr std::chrono::seconds kMetricsInterval{2};
constexpr std::chrono::seconds kMetricsTimeout{3};

/// Follows a link, and moves aside a file that holds anything but an earlier job's metrics. Throws std::system_error.
std::string prepared_metrics_path(const std::string& name) {
  namespace fs = std::filesystem;
  const fs::path path = fs::weakly_canonical(
      fs::is_symlink(name) ? fs::path(name).parent_path() / fs::read_symlink(name) : fs::path(name));
  if (!fs::exists(name)) return path;
  if (!fs::is_regular_file(name)) throw UsageError(fmt::format("--metrics-file: {} is no regular file", quote(name)));
  std::string beginning(kMetricsBeginning.size(), '\0');
  std::ifstream(path).read(beginning.data(), std::ssize(beginning));
  if (beginning != kMetricsBeginning) keep_earlier_files({path});
  return path;
}

}  // namespace

MetricsFile::MetricsFile(EventLoop& loop, const std::string& path, unsigned umask, std::function<std::string()> compose,
                         std::function<void(std::string)> warn)
    : mode_(0666 & ~umask), compose_(std::move(compose)), warn_(std::move(warn)), mailbox_(loop), timer_(loop) {
  try {
    path_ = prepared_metrics_path(path);
    errno = replace_file(path_, compose_(), mode_);
    if (errno != 0) throw_errno(path);
  } catch (const std::system_error& error) {
    throw UsageError(fmt::format("--metrics-file: cannot write to {}: {}", quote(path), error.code().message()));
  }
  write_later();
}

void MetricsFile::write_later() {
  timer_.after(kMetricsInterval, [this] {
    writer_.enqueue([this, to_loop = mailbox_.sender(), path = path_, mode = mode_, text = compose_()] {
      to_loop.post([this, error = replace_file(path, text, mode)] {
        write_later();
        if (error == 0 || !warn_) return;
        std::exchange(warn_, {})(fmt::format("cannot write the metrics to {}: {}", quote(path_), error_text(error)));
      });
    });
  });
}

void MetricsFile::write_last() {
  wait_for_callback(kMetricsTimeout, [this](Callback written) {
    writer_.enqueue([path = path_, mode = mode_, text = compose_(), written = std::move(written)] {
      replace_file(path, text, mode);
      written();
    });
  });
}

}  // namespace hvdrun
