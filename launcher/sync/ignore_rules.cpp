#include "launcher/sync/ignore_rules.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "common/text.hpp"

namespace hvdrun {
namespace {

bool matches_glob(const std::string& glob, const std::string& name) {
  return ::fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

/// After a mismatch, only the last "**" has to take one component more, so no pattern takes exponential time.
bool matches_globs(const std::vector<std::string>& globs, IgnoreRules::Path path) {
  std::size_t glob = 0;
  std::size_t after_stars = 0;
  std::size_t taken = 0;
  for (std::size_t component = 0; component < path.size();) {
    if (glob < globs.size() && globs[glob] == "**") {
      ++glob;
      after_stars = glob;
      taken = component;
    } else if (glob < globs.size() && matches_glob(globs[glob], path[component])) {
      ++glob;
      ++component;
    } else if (after_stars > 0) {
      glob = after_stars;
      ++taken;
      component = taken;
    } else {
      return false;
    }
  }
  return glob == globs.size();
}

}  // namespace

void IgnoreRules::add(std::string_view text, std::size_t depth) {
  for (std::string_view line : split(text, '\n')) {
    while ((line.ends_with(' ') && !line.ends_with("\\ ")) || line.ends_with('\t')) line.remove_suffix(1);
    if (line.starts_with('#')) continue;
    Rule rule{.depth = depth, .is_negated = line.starts_with('!'), .is_for_directories = line.ends_with('/')};
    if (rule.is_negated) line.remove_prefix(1);
    if (rule.is_for_directories) line.remove_suffix(1);
    rule.is_anchored = line.find('/') != std::string_view::npos;
    // Git matches nothing with "./data", but whoever writes that means "/data".
    if (line.starts_with("./")) line.remove_prefix(1);
    if (line.starts_with('/')) line.remove_prefix(1);
    for (const std::string_view glob : split(line, '/')) rule.globs.emplace_back(glob);
    if (rule.globs.empty()) continue;
    // "data/**" is what data holds, and not data itself.
    if (rule.is_anchored && rule.globs.back() == "**") rule.globs.emplace_back("*");
    rules_.push_back(std::move(rule));
  }
}

void IgnoreRules::drop_from(std::size_t depth) {
  while (!rules_.empty() && rules_.back().depth >= depth) rules_.pop_back();
}

void IgnoreRules::drop_ignoring(Path directory) {
  std::erase_if(rules_, [&](const Rule& rule) { return !rule.is_negated && rule.matches(directory, true); });
}

bool IgnoreRules::Rule::matches(Path path, bool is_directory) const {
  if (is_for_directories && !is_directory) return false;
  return is_anchored ? matches_globs(globs, path.subspan(depth)) : matches_glob(globs.front(), path.back());
}

std::optional<bool> IgnoreRules::ignores(Path path, bool is_directory) const {
  const auto last =
      std::find_if(rules_.rbegin(), rules_.rend(), [&](const Rule& rule) { return rule.matches(path, is_directory); });
  return last != rules_.rend() ? std::optional(!last->is_negated) : std::nullopt;
}

}  // namespace hvdrun
