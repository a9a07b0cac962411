#include "launcher/history/process_identity.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "common/files.hpp"
#include "common/text.hpp"

namespace hvdrun {
namespace {

const std::string& own_space() {
  std::error_code ignored;
  static const std::string space =
      fmt::format("{} {}", trim(try_read_file("/proc/sys/kernel/random/boot_id").value_or("")),
                  std::filesystem::read_symlink("/proc/self/ns/pid", ignored).string());
  return space;
}

/// The fields of /proc/PID/stat from the third on, which is the state.
std::string stat_after_name(int pid) {
  const std::string stat = try_read_file(fmt::format("/proc/{}/stat", pid)).value_or("");
  return std::string(trim(std::string_view(stat).substr(stat.rfind(')') + 1)));
}

}  // namespace

std::optional<ProcessIdentity> ProcessIdentity::of(int pid) {
  constexpr std::size_t kStartField = 22 - 3;
  const std::string stat = stat_after_name(pid);
  const std::vector<std::string_view> fields = split_words(stat);
  if (fields.size() <= kStartField || fields.front() == "Z") return std::nullopt;
  return ProcessIdentity{own_space(), pid, std::string(fields[kStartField])};
}

bool ProcessIdentity::is_here() const { return space == own_space(); }

std::optional<int> parent_of(int pid) {
  const std::string stat = stat_after_name(pid);
  const std::vector<std::string_view> fields = split_words(stat);
  return fields.size() > 1 ? parse_number<int>(fields[1]) : std::nullopt;
}

bool is_suspended(int pid) { return stat_after_name(pid).starts_with('T'); }

}  // namespace hvdrun
