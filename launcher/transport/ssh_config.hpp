// Reads OpenSSH's client configuration. libssh's own reader does not serve: it cannot tell its caller the host key
// policy, skips HostKeyAlias, IdentitiesOnly and CertificateFile in silence, and fails on a Match word that it lacks.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/os/system.hpp"

namespace hvdrun {

/// The settings that apply to one host. Keywords are in lower case.
class SshSettings {
 public:
  std::string original_host;
  Account account;

  /// The first value that was set wins, except for IdentityFile and CertificateFile, which add up.
  void set(const std::string& keyword, std::vector<std::string> values);
  /// Empty if it is not set, or set to "none".
  std::string get(const std::string& keyword) const;
  std::vector<std::string> all(const std::string& keyword) const;
  bool has(const std::string& keyword) const { return values_.contains(keyword); }

  std::string host_name() const;
  std::string user() const;
  int port() const;

  /// Replaces %h, %p, %r and the other tokens. For a shell, each replacement is quoted where it needs to be.
  std::string expand(std::string_view text, bool for_shell = false) const;
  /// Also replaces a leading ~ and ${VARIABLE}.
  std::string expand_path(std::string_view text) const;

 private:
  std::map<std::string, std::vector<std::string>> values_;
};

class SshConfig {
 public:
  /// Runs the command of a `Match exec`, and says whether it succeeded.
  using CommandRunner = std::function<bool(const std::string&)>;

  /// Earlier files win. A file that is missing counts as empty.
  SshConfig(const std::vector<std::string>& paths, const std::string& home);

  /// Adds to `settings`, in which the user's own choices are already set. Can be called from several threads.
  void apply(SshSettings& settings, const CommandRunner& run) const;

  /// The first line that cannot be read, if there is one.
  const std::string& problem() const { return problem_; }

 private:
  struct Line {
    std::string keyword;
    std::vector<std::string> arguments;
    std::vector<std::vector<Line>> included;
  };

  std::vector<Line> read(const std::string& path, const std::string& folder, const std::string& home, int depth);
  /// Returns whether a line asks for a final pass.
  static bool apply(const std::vector<Line>& lines, SshSettings& settings, const CommandRunner& run, bool final_pass);

  std::vector<std::vector<Line>> files_;
  std::string problem_;
};

/// OpenSSH's pattern lists: `*` and `?`, separated by commas, with `!` to exclude.
bool matches_ssh_patterns(std::string_view patterns, std::string_view name);

}  // namespace hvdrun
