#include "launcher/transport/ssh/plain_config.hpp"

#include <fmt/core.h>
#include <glob.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "common/files.hpp"
#include "common/shell_words.hpp"
#include "common/text.hpp"
#include "launcher/transport/ssh/login_error.hpp"
#include "launcher/transport/ssh/ssh_patterns.hpp"

namespace hvdrun {
namespace {

constexpr int kMaxIncludedFiles = 1000;
constexpr int kMaxIncludeDepth = 16;
constexpr std::size_t kMaxPlainConfigBytes = std::size_t{64} << 20;

constexpr std::array kKeywordsTaken = {"addressfamily",
                                       "ciphers",
                                       "globalknownhostsfile",
                                       "hostkeyalgorithms",
                                       "hostkeyalias",
                                       "hostname",
                                       "identitiesonly",
                                       "identityagent",
                                       "identityfile",
                                       "kexalgorithms",
                                       "macs",
                                       "port",
                                       "pubkeyacceptedalgorithms",
                                       "stricthostkeychecking",
                                       "user",
                                       "userknownhostsfile"};
constexpr std::array kKeywordsRefused = {"bindaddress",  "bindinterface", "canonicalizehostname", "knownhostscommand",
                                         "proxycommand", "proxyjump",     "refuseconnection",     "revokedhostkeys"};

std::vector<std::string> files_matching(const std::string& pattern) {
  glob_t found{};
  const CHandle<glob_t, ::globfree> owner(&found);
  if (::glob(pattern.c_str(), 0, nullptr, &found) != 0) return {};
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

class PlainReader {
 public:
  PlainReader(const std::string& name, const std::string& home, SshSettings& settings)
      : name_(name), home_(home), settings_(settings) {}

  void read(const std::string& path, const std::filesystem::path& directory, int depth) {
    const std::string text = try_read_file(path, kMaxPlainConfigBytes).value_or("");
    bool applies = true;
    int number = 0;
    for (const std::string_view row : split(text, '\n')) {
      ++number;
      const std::string_view line = trim(row);
      if (line.empty() || line.starts_with('#') || take(line, applies, directory, depth)) continue;
      throw LoginError(fmt::format("{}:{} needs OpenSSH's client, and there is no ssh on the PATH: {}", path, number,
                                   printable(line)));
    }
  }

 private:
  /// False for a line that is beyond this reader.
  bool take(std::string_view line, bool& applies, const std::filesystem::path& directory, int depth) {
    const std::size_t end = std::min(line.find_first_of(" \t="), line.size());
    const std::string keyword = lower_case(line.substr(0, end));
    std::string_view rest = trim(line.substr(end));
    if (rest.starts_with('=')) rest.remove_prefix(1);
    if (keyword == "match" || !is_word_of(keyword, "")) return false;
    if (keyword != "host" && !applies) return true;
    const std::vector<std::string> words = split_shell_words(rest).value_or(std::vector<std::string>{});
    if (words.empty()) return false;
    if (keyword == "host") {
      applies = matches_ssh_patterns(std::vector<std::string_view>(words.begin(), words.end()), name_);
      return true;
    }
    if (keyword == "include") return include(words, directory, depth);
    return set(keyword, join(words, " "));
  }

  bool include(const std::vector<std::string>& patterns, const std::filesystem::path& directory, int depth) {
    for (const std::string& pattern : patterns) {
      const std::string full = pattern.starts_with("~/") ? home_ + pattern.substr(1) : pattern;
      if (full.starts_with('~') || contains_any(pattern, {"%", "${"})) return false;
      for (const std::string& file : files_matching(directory / full)) {
        ++included_files_;
        if (depth == kMaxIncludeDepth || included_files_ > kMaxIncludedFiles) return false;
        read(file, directory, depth + 1);
      }
    }
    return true;
  }

  /// The first value wins, but key files add up.
  bool set(const std::string& keyword, const std::string& value) {
    if (std::ranges::count(kKeywordsRefused, keyword) > 0) {
      if (lower_case(value) == "none" || lower_case(value) == "no") turned_off_.insert(keyword);
      return turned_off_.contains(keyword);
    }
    if (std::ranges::count(kKeywordsTaken, keyword) == 0) return true;
    if (settings_.has(keyword) && keyword != "identityfile") return true;
    // A list that changes OpenSSH's algorithms says nothing about libssh's.
    const bool is_relative_list = value.find_first_of("+-^") == 0;
    const std::string expanded = keyword == "hostname" ? lower_case(expand_host_name(value, name_)) : value;
    settings_.values[keyword].push_back(is_relative_list ? "" : expanded);
    return !contains_any(expanded, {"%", "${"}) && (keyword != "port" || settings_.port() != 0);
  }

  const std::string& name_;
  const std::string& home_;
  SshSettings& settings_;
  std::set<std::string> turned_off_;
  int included_files_ = 0;
};

}  // namespace

SshSettings read_plain_config(const std::vector<std::string>& paths, const Account& account, const std::string& name,
                              SshSettings chosen) {
  PlainReader reader(name, account.home, chosen);
  for (const std::string& path : paths) reader.read(path, std::filesystem::path(path).parent_path(), 0);
  chosen.values.insert({{"hostname", {lower_case(name)}},
                        {"user", {account.name}},
                        {"port", {"22"}},
                        {"identityfile", {"~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519"}},
                        {"userknownhostsfile", {"~/.ssh/known_hosts ~/.ssh/known_hosts2"}},
                        {"globalknownhostsfile", {"/etc/ssh/ssh_known_hosts /etc/ssh/ssh_known_hosts2"}}});
  return chosen;
}

}  // namespace hvdrun
