#include "launcher/transport/ssh/ssh_config.hpp"

#include <fmt/core.h>
#include <fnmatch.h>
#include <glob.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "common/files.hpp"
#include "common/shell_words.hpp"
#include "common/text.hpp"
#include "launcher/transport/ssh/ssh_failure.hpp"
#include "launcher/transport/ssh/tcp_connect.hpp"

namespace hvdrun {
namespace {

constexpr int kMaxIncludedFiles = 1000;

bool matches_ssh_pattern(std::string_view pattern, const std::string& name) {
  if (pattern.find_first_of("*?") == std::string_view::npos) return pattern == name;
  std::string escaped;
  for (const char letter : pattern) {
    if (letter == '[' || letter == '\\') escaped += '\\';
    escaped += letter;
  }
  return ::fnmatch(escaped.c_str(), name.c_str(), 0) == 0;
}

std::string expand_host_name(std::string value, const std::string& name) {
  for (std::size_t at = value.find("%h"); at != std::string::npos; at = value.find("%h", at + name.size())) {
    value.replace(at, 2, name);
  }
  return lower_case(value);
}

bool starts_block(const SshConfigLine& line) {
  return line.keyword == "host" || line.keyword == "match" || line.keyword.empty();
}

bool is_plain_host_line(const SshConfigLine& line) {
  return line.keyword == "host" && is_word_of(line.value, "_.-:*?! \t");
}

std::vector<std::string> patterns_of(const SshConfigLine& line) {
  std::string text = line.value;
  if (!is_plain_host_line(line)) {
    std::erase_if(text, [](char letter) { return letter == '"' || letter == '\''; });
    for (const char separator : {'=', ',', '!'}) std::ranges::replace(text, separator, ' ');
    text += " " + lower_case(text);
  }
  const std::vector<std::string_view> words = split_words(text);
  return {words.begin(), words.end()};
}

std::vector<const SshConfigLine*> lines_that_may_apply(std::span<const SshConfigLine> config,
                                                       const std::vector<std::string>& names) {
  std::vector<const SshConfigLine*> lines;
  bool may_apply = true;
  for (const SshConfigLine& line : config) {
    const auto matches = [&](const std::string& name) { return matches_ssh_patterns(line.patterns, name); };
    if (starts_block(line)) may_apply = line.keyword != "host" || std::ranges::any_of(names, matches);
    if (may_apply) lines.push_back(&line);
  }
  return lines;
}

/// OpenSSH leaves such a name as it is, but rewrites an address such as 10.1 or fd00:0::1.
bool is_normal_name(const std::string& name) {
  return is_word_of(name, "_.-:") && normal_address(name).value_or(name) == name;
}

/// A line's part of a signature. Nothing if the line's effect may depend on the host in some other way.
std::optional<std::string> signature_of_line(const SshConfigLine& line, const std::vector<std::string>& names) {
  if (line.keyword == "hostname") return line.keyword;
  if (is_plain_host_line(line)) {
    std::string text = "host ";
    for (const std::string& name : names) text += matches_ssh_patterns(line.patterns, name) ? '1' : '0';
    return text;
  }
  // `ssh -G` prints a ProxyCommand without expanding it.
  const bool has_token = line.keyword != "proxycommand" && contains_any(line.value, {"%"});
  if (line.keyword.empty() || has_token || std::ranges::count(line.patterns, "exec") > 0) return std::nullopt;
  std::string text = fmt::format("{} {} ", line.keyword, line.value);
  for (const std::string& pattern : line.patterns) {
    for (const std::string& name : names) text += matches_ssh_pattern(pattern, name) ? '1' : '0';
  }
  return text;
}

class ReaderWithoutClient {
 public:
  ReaderWithoutClient(const std::string& name, const std::string& home, SshSettings& settings)
      : name_(name), home_(home), settings_(settings) {}

  /// `directory` is where a relative Include starts.
  void read(const std::string& path, const std::filesystem::path& directory) {
    bool applies = true;
    for (const SshConfigLine& line : split_ssh_config(try_read_file(path, kMaxSshFileBytes).value_or(""))) {
      if (!applies && !starts_block(line)) continue;
      const auto words = split_shell_words(line.value).value_or(std::vector<std::string>{});
      if (line.keyword == "host" && !words.empty()) {
        applies = matches_ssh_patterns(words, name_);
      } else if (starts_block(line) || words.empty() || !apply(line.keyword, words, directory)) {
        throw LoginError(fmt::format("{}:{} needs OpenSSH's client, and there is no ssh on the PATH: {} {}", path,
                                     line.number, line.keyword, printable(line.value)));
      }
    }
  }

 private:
  /// False if only OpenSSH can. The first value of a keyword wins, but key files add up.
  bool apply(const std::string& keyword, const std::vector<std::string>& words,
             const std::filesystem::path& directory) {
    static const std::vector<std::string_view> refused = split_words(
        "bindaddress bindinterface canonicalizehostname knownhostscommand proxycommand proxyjump refuseconnection "
        "revokedhostkeys");
    if (keyword == "include") {
      return std::ranges::all_of(words, [&](const std::string& pattern) { return include(pattern, directory); });
    }
    const bool is_first = !seen_.contains(keyword) && !settings_.has(keyword);
    seen_.insert(keyword);
    if (!is_first && keyword != "identityfile") return true;
    const std::string value = keyword == "hostname" ? expand_host_name(words.front(), name_) : join(words, " ");
    if (std::ranges::count(refused, keyword) > 0) return lower_case(value) == "none" || lower_case(value) == "no";
    // A list that changes OpenSSH's algorithms says nothing about libssh's.
    if (!is_libssh_setting(keyword) || value.find_first_of("+-^") == 0) return true;
    settings_.values[keyword].push_back(value);
    return !contains_any(value, {"%", "${"}) && (keyword != "port" || settings_.port() != 0);
  }

  bool include(const std::string& pattern, const std::filesystem::path& directory) {
    const std::string path = pattern.starts_with("~/") ? home_ + pattern.substr(1) : pattern;
    if (path.starts_with('~') || contains_any(pattern, {"%", "${"})) return false;
    glob_t found{};
    const CHandle<glob_t, ::globfree> owner(&found);
    ::glob((directory / path).c_str(), 0, nullptr, &found);
    for (const char* file : std::span(found.gl_pathv, found.gl_pathc)) {
      ++included_files_;
      if (included_files_ > kMaxIncludedFiles) return false;
      read(file, directory);
    }
    return true;
  }

  const std::string& name_;
  const std::string& home_;
  SshSettings& settings_;
  std::set<std::string> seen_;
  int included_files_ = 0;
};

}  // namespace

std::vector<SshConfigLine> split_ssh_config(std::string_view text) {
  std::vector<SshConfigLine> lines = {{0, "host", "*", {"*"}}};
  int number = 0;
  for (const std::string_view untrimmed : split(text, '\n')) {
    ++number;
    const std::string_view row = trim(untrimmed);
    if (row.empty() || row.starts_with('#')) continue;
    const std::string_view keyword = row.substr(0, row.find_first_of(" \t="));
    std::string_view value = trim(row.substr(keyword.size()));
    if (value.starts_with('=')) value = trim(value.substr(1));
    SshConfigLine line{number, lower_case(keyword), std::string(value)};
    const bool has_escape = value.find('\\') != std::string_view::npos || value.find('\0') != std::string_view::npos;
    if (!is_word_of(keyword, "") || (starts_block(line) && has_escape)) line = {number, "", std::string(row)};
    if (starts_block(line)) line.patterns = patterns_of(line);
    lines.push_back(std::move(line));
  }
  return lines;
}

bool matches_ssh_patterns(std::span<const std::string> patterns, const std::string& name) {
  bool matched = false;
  for (const std::string_view pattern : patterns) {
    const bool negated = pattern.starts_with('!');
    if (!matches_ssh_pattern(pattern.substr(negated ? 1 : 0), name)) continue;
    if (negated) return false;
    matched = true;
  }
  return matched;
}

std::optional<HostSignature> host_signature(std::span<const SshConfigLine> config, const std::string& name) {
  HostSignature signature{.names = {name, lower_case(name)}};
  for (const SshConfigLine* line : lines_that_may_apply(config, signature.names)) {
    if (line->keyword == "hostname") signature.names.push_back(expand_host_name(line->value, name));
  }
  if (config.empty() || !std::ranges::all_of(signature.names, is_normal_name)) return std::nullopt;
  // After `Match final`, OpenSSH reads the files again, and compares the patterns with the HostName.
  for (const SshConfigLine* line : lines_that_may_apply(config, signature.names)) {
    const auto text = signature_of_line(*line, signature.names);
    if (!text) return std::nullopt;
    signature.lines += *text + "\n";
  }
  return signature;
}

std::optional<SshSettings> transfer_settings(SshSettings settings, const HostSignature& from, const HostSignature& to) {
  const bool canonicalizes = settings.get("canonicalizehostname") != "false" ||
                             contains_any(settings.get("canonicalizepermittedcnames"), {":"});
  if (from.lines != to.lines || canonicalizes) return std::nullopt;
  // OpenSSH takes the same line for both hosts, and its answer for one shows which.
  std::set<std::string> host_names;
  for (std::size_t index = 1; index < from.names.size(); ++index) {
    if (from.names[index] == settings.host_name()) host_names.insert(to.names.at(index));
  }
  if (host_names.size() != 1) return std::nullopt;
  settings.values["hostname"] = {*host_names.begin()};
  if (settings.has("host")) settings.values["host"] = {to.names.front()};
  return settings;
}

bool may_set_ask(std::span<const SshConfigLine> config, const std::vector<std::string>& names) {
  return std::ranges::any_of(lines_that_may_apply(config, names), [](const SshConfigLine* line) {
    return line->keyword == "stricthostkeychecking" && contains_any(lower_case(line->value), {"ask"});
  });
}

SshSettings settings_without_client(const std::vector<std::string>& paths, const Account& account,
                                    const std::string& name, SshSettings given) {
  ReaderWithoutClient reader(name, account.home, given);
  for (const std::string& path : paths) reader.read(path, std::filesystem::path(path).parent_path());
  given.values.insert({{"hostname", {lower_case(name)}},
                       {"user", {account.name}},
                       {"port", {"22"}},
                       {"identityfile", {"~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519"}},
                       {"userknownhostsfile", {"~/.ssh/known_hosts ~/.ssh/known_hosts2"}},
                       {"globalknownhostsfile", {"/etc/ssh/ssh_known_hosts /etc/ssh/ssh_known_hosts2"}}});
  return given;
}

}  // namespace hvdrun
