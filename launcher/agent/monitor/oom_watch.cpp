#include "launcher/agent/monitor/oom_watch.hpp"

#include <fmt/core.h>

#include "common/files.hpp"
#include "common/text.hpp"

namespace hvdrun {
namespace {

/// A large process takes seconds to give its memory back, and is reaped only then.
constexpr std::chrono::seconds kRecentKill{20};

/// All three kinds of file have a line "oom_kill N".
std::optional<std::uint64_t> read_kills(const std::string& path) {
  constexpr std::string_view kKey = "\noom_kill ";
  const std::string text = "\n" + try_read_file(path).value_or("");
  const std::size_t key = text.find(kKey);
  if (key == std::string::npos) return std::nullopt;
  const std::string_view rest = std::string_view(text).substr(key + kKey.size());
  return parse_number<std::uint64_t>(rest.substr(0, rest.find('\n')));
}

}  // namespace

OomWatch::OomWatch(const std::string& root) : counter_file_(root + "/proc/vmstat") {
  const std::string memberships = try_read_file(root + "/proc/self/cgroup").value_or("");
  for (const std::string_view line : split(memberships, '\n')) {
    const auto fields = split(line, ':');
    if (fields.size() < 3 || (!fields[1].empty() && fields[1] != "memory")) continue;
    const std::string path = fields[1].empty()
                                 ? fmt::format("{}/sys/fs/cgroup{}/memory.events", root, fields[2])
                                 : fmt::format("{}/sys/fs/cgroup/memory{}/memory.oom_control", root, fields[2]);
    if (!read_kills(path)) continue;
    counter_file_ = path;
    is_of_cgroup_ = true;
  }
  kills_ = read_kills(counter_file_);
}

void OomWatch::poll(Timer::Clock::time_point now) {
  const auto kills = read_kills(counter_file_);
  if (kills > kills_) last_kill_ = now;
  kills_ = std::max(kills, kills_);
}

wire::OomReport OomWatch::report(Timer::Clock::time_point now) {
  poll(now);
  if (!last_kill_ || now - *last_kill_ > kRecentKill) return wire::OomReport::unknown;
  return is_of_cgroup_ ? wire::OomReport::killed : wire::OomReport::likely;
}

}  // namespace hvdrun
