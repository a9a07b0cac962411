// One `ssh -G` costs as much as a quarter of a login, so hosts that ssh_config cannot tell apart share one.
//
// OpenSSH looks at a host's name in three places only: the patterns of Host and Match lines, `%` tokens, and whatever
// Match exec or canonicalisation consults. So two names that match the same patterns, in blocks without such a token,
// have the same settings. The outline finds those places. It takes no setting from the files, and where it is unsure
// it says that the hosts differ, which costs only time.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/transport/ssh/ssh_settings.hpp"

namespace hvdrun {

class ConfigOutline {
 public:
  /// From the texts of all files that OpenSSH read.
  explicit ConfigOutline(std::span<const std::string> texts);

  /// Equal for names that have the same settings. Nothing if the settings do not follow from the files alone.
  std::optional<std::string> group_of(const std::string& name) const;

  /// The settings of `name`, from those of `model`, which is in its group. Nothing if they cannot be told.
  std::optional<SshSettings> transfer(SshSettings settings, const std::string& model, const std::string& name) const;

  /// Whether a line that may apply says `StrictHostKeyChecking ask`. `ssh -G` prints that for no setting as well.
  bool may_set_ask(const std::string& name, const std::string& host_name) const;

 private:
  struct Block {
    std::vector<std::string> host_patterns;  ///< Empty for a Match block, and for the lines before the first block.
    bool is_specific = false;                ///< Has a fixed HostName, or a token that `ssh -G` may expand.
    bool sets_ask = false;

    bool may_apply(std::span<const std::string> names) const;
  };

  void add_line(std::string_view line);
  void add_patterns(std::span<const std::string> words);
  /// What patterns may be compared with: the name, then in lower case, then as each HostName with `%h` makes it.
  std::vector<std::string> spellings(const std::string& name) const;

  std::vector<Block> blocks_;
  std::set<std::string> patterns_;
  std::set<std::string> host_name_templates_;
  bool is_static_ = true;
};

}  // namespace hvdrun
