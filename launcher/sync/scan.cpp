#include "launcher/sync/scan.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/hosts/text_file.hpp"
#include "launcher/sync/ignore_rules.hpp"

namespace hvdrun {
namespace {

constexpr std::string_view kIgnoredByDefault =
    ".git\n.ssh/\n__pycache__/\nhvd-checkpoint-*/\nhvd-unfinished-*/\nhvd-lock\n**/.local/state/hvdrun/\n";
constexpr std::size_t kMaxIgnoreFileBytes = std::size_t{1} << 20;

class Scanner {
 public:
  Scanner(std::string directory, const ScanRules& rules) : root_(std::move(directory)), rules_(rules) {}

  std::vector<FileEntry> scan() && {
    const auto stamp = stamp_of(root_);
    if (!stamp) throw_errno(root_);
    entries_.push_back({".", *stamp});
    read_rules_above();
    visit(".", false);
    if (const std::uint64_t bytes = total_bytes(entries_); bytes > rules_.max_bytes) {
      refuse(
          fmt::format("{}, more than the limit of {} (--sync-limit-mb)", size_text(bytes), size_text(rules_.max_bytes)),
          true);
    }
    return std::move(entries_);
  }

 private:
  void read_rules(const std::filesystem::path& file, IgnoreRules& rules) const {
    std::error_code ignored;
    if (!std::filesystem::is_regular_file(file, ignored)) return;
    const std::string text = read_text_file(file, "ignore file", kMaxIgnoreFileBytes);
    if (text.find('\0') != std::string::npos) {
      throw UsageError(fmt::format("{} mixes UTF-16 with another encoding, as after >> in PowerShell. Save it as UTF-8",
                                   quote(file.string())));
    }
    rules.add(text, components_.size());
  }

  void read_rules_in(const std::filesystem::path& directory) {
    read_rules(directory / ".git/info/exclude", git_);
    read_rules(directory / ".gitignore", git_);
    read_rules(directory / ".hvdignore", own_);
  }

  /// Those of the repository that the directory is in, but for the ones that ignore the directory itself.
  void read_rules_above() {
    own_.add(kIgnoredByDefault, 0);
    read_rules(rules_.user_ignore_file, git_);
    std::filesystem::path top = root_;
    while (top.has_relative_path() && !stamp_of(top / ".git")) top = top.parent_path();
    if (top == root_ || !top.has_relative_path()) return;
    for (const std::filesystem::path& component : std::filesystem::path(root_).lexically_relative(top)) {
      read_rules_in(top);
      top /= component;
      components_.push_back(component);
      for (IgnoreRules* rules : {&git_, &own_}) rules->drop_ignoring(components_);
    }
  }

  bool is_ignored(const FileEntry& entry) const {
    const std::optional<bool> own = own_.ignores(components_, is_directory(entry.stamp));
    return own ? *own : git_.ignores(components_, is_directory(entry.stamp)).value_or(false);
  }

  std::string link_target(const std::string& link, std::error_code& error) const {
    const std::filesystem::path target = std::filesystem::read_symlink(root_ + "/" + link, error);
    const auto inside = target.is_absolute() ? path_within(root_, rules_.alias, target) : std::nullopt;
    if (!inside) return target;
    const std::filesystem::path top = "/";
    return (top / *inside).lexically_relative((top / link).parent_path());
  }

  bool is_required(const std::string& path) const {
    return std::ranges::any_of(rules_.required, [&](const std::string& required) {
      return required == path || required.starts_with(path + "/");
    });
  }

  /// An ignored directory is only entered for a required path.
  void visit(const std::string& directory, bool is_in_ignored) {
    read_rules_in(root_ + "/" + directory);
    for (FileEntry& entry : list_directory(root_, directory)) {
      components_.emplace_back(name_in(entry.path));
      const bool is_left_out = is_in_ignored || is_ignored(entry);
      if (!is_left_out || is_required(entry.path)) take(std::move(entry), is_left_out);
      for (IgnoreRules* rules : {&git_, &own_}) rules->drop_from(components_.size());
      components_.pop_back();
    }
  }

  void take(FileEntry entry, bool is_left_out) {
    const bool is_special = !is_file(entry.stamp) && !is_directory(entry.stamp) && !is_link(entry.stamp);
    if (is_special || root_ + "/" + entry.path == rules_.excluded) return;
    std::error_code has_gone;
    if (is_link(entry.stamp)) entry.content = link_target(entry.path, has_gone);
    if (has_gone) return;
    entries_.push_back(entry);
    if (entries_.size() > rules_.max_entries) {
      refuse(fmt::format("more than the limit of {} files and directories", rules_.max_entries), false);
    }
    if (is_directory(entry.stamp)) visit(entry.path, is_left_out);
  }

  [[noreturn]] void refuse(const std::string& excess, bool by_size) const {
    constexpr std::size_t kShown = 5;
    struct Share {
      std::string name;
      std::uint64_t bytes = 0;
      std::uint64_t files = 0;
      std::string largest_file;
      std::uint64_t largest_bytes = 0;
    };
    std::vector<Share> shares;
    for (const FileEntry& entry : std::span(entries_).subspan(1)) {
      if (entry.path.find('/') == std::string::npos) shares.push_back({entry.path});
      Share& share = shares.back();
      const std::uint64_t bytes = is_file(entry.stamp) ? entry.stamp.size : 0;
      share.bytes += bytes;
      share.files += is_directory(entry.stamp) ? 0 : 1;
      if (bytes <= share.largest_bytes) continue;
      share.largest_file = entry.path;
      share.largest_bytes = bytes;
    }
    std::stable_sort(shares.begin(), shares.end(),
                     [&](const Share& a, const Share& b) { return by_size ? a.bytes > b.bytes : a.files > b.files; });
    std::vector<std::vector<std::string>> rows;
    for (const Share& share : std::span(shares).first(std::min(kShown, shares.size()))) {
      rows.push_back({"  " + size_text(share.bytes), counted(share.files, "file"), printable(share.name)});
      if (share.largest_file.find('/') != std::string::npos)
        rows.back().push_back(fmt::format("({} is {})", printable(share.largest_file), size_text(share.largest_bytes)));
    }
    throw UsageError(
        fmt::format("--sync would copy {}. The largest entries of {}{}:\n{}Name what the job does not need "
                    "in .hvdignore",
                    excess, quote(root_), by_size ? "" : ", so far", table(rows)));
  }

  std::string root_;
  const ScanRules& rules_;
  IgnoreRules git_;
  IgnoreRules own_;                      ///< The defaults and .hvdignore's. They overrule git's.
  std::vector<std::string> components_;  ///< Of the entry at hand, for the rules.
  std::vector<FileEntry> entries_;
};

}  // namespace

std::vector<FileEntry> scan_directory(const std::string& directory, const ScanRules& rules) {
  return Scanner(directory, rules).scan();
}

}  // namespace hvdrun
