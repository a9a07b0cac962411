#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// The patterns of .gitignore files, as gitignore(5) describes them. The last one that matches decides.
class IgnoreRules {
 public:
  /// A path's components, from the topmost directory that has rules.
  using Path = std::span<const std::string>;

  /// The text of a file whose directory has `depth` components. It applies to the paths asked about from now on.
  void add(std::string_view text, std::size_t depth);
  /// Drops the rules of directories with `depth` or more components, once those are left.
  void drop_from(std::size_t depth);

  /// Drops the rules that ignore this directory.
  void drop_ignoring(Path directory);

  /// Nothing if no rule matches. Only looks at the path itself, and not at whether a directory above it is ignored.
  std::optional<bool> ignores(Path path, bool is_directory) const;

 private:
  struct Rule {
    std::size_t depth = 0;
    std::vector<std::string> globs;  ///< By component. "**" stands for any number of them.
    bool is_anchored = false;        ///< If not, its one glob is for the last component.
    bool is_negated = false;
    bool is_for_directories = false;

    bool matches(Path path, bool is_directory) const;
  };

  std::vector<Rule> rules_;
};

}  // namespace hvdrun
