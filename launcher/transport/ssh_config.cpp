#include "launcher/transport/ssh_config.hpp"

#include <fmt/core.h>
#include <fnmatch.h>
#include <glob.h>

#include <algorithm>
#include <filesystem>

#include "common/environment.hpp"
#include "common/files.hpp"
#include "common/shell_words.hpp"
#include "common/text.hpp"

namespace hvdrun {
namespace {

constexpr int kMaxIncludeDepth = 16;
constexpr std::size_t kMaxSshConfigBytes = std::size_t{64} << 20;

std::vector<std::string> files_matching(const std::string& pattern) {
  glob_t found{};
  const CHandle<glob_t, ::globfree> owner(&found);
  if (::glob(pattern.c_str(), 0, nullptr, &found) != 0) return {};
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

/// Nothing for a line that OpenSSH would refuse.
std::optional<std::vector<std::string>> arguments_of(const std::string& keyword, std::string_view text) {
  if (keyword == "proxycommand") return std::vector{std::string(text)};
  auto words = split_shell_words(text);
  const bool bad_port =
      words && keyword == "port" && (words->empty() || parse_number<std::uint16_t>(words->front()).value_or(0) == 0);
  return bad_port ? std::nullopt : words;
}

/// Nothing for a criterion that this reader does not know: its block is then skipped.
std::optional<bool> criterion_holds(const std::string& criterion, const std::string& argument,
                                    const SshSettings& settings, const SshConfig::CommandRunner& run) {
  if (criterion == "host") return matches_ssh_patterns(argument, settings.host_name());
  if (criterion == "originalhost") return matches_ssh_patterns(argument, settings.original_host);
  if (criterion == "user") return matches_ssh_patterns(argument, settings.user());
  if (criterion == "localuser") return matches_ssh_patterns(argument, settings.account.name);
  if (criterion == "tagged") return matches_ssh_patterns(argument, settings.get("tag"));
  if (criterion == "exec") return run(settings.expand(argument, true));
  return std::nullopt;
}

bool match_holds(const std::vector<std::string>& words, const SshSettings& settings,
                 const SshConfig::CommandRunner& run, bool final_pass) {
  for (std::size_t i = 0; i < words.size(); ++i) {
    const bool negated = words[i].starts_with('!');
    const std::size_t equals = words[i].find('=');
    const std::string criterion = lower_case(std::string_view(words[i]).substr(0, equals).substr(negated ? 1 : 0));
    std::optional<bool> holds;
    if (criterion == "all" || criterion == "final" || criterion == "canonical") {
      holds = criterion == "all" || final_pass;
    } else if (equals != std::string::npos) {
      holds = criterion_holds(criterion, words[i].substr(equals + 1), settings, run);
    } else if (++i < words.size()) {
      holds = criterion_holds(criterion, words[i], settings, run);
    }
    if (!holds || *holds == negated) return false;
  }
  return true;
}

}  // namespace

bool matches_ssh_patterns(std::string_view patterns, std::string_view name) {
  bool matched = false;
  for (const std::string_view entry : split(patterns, ',')) {
    const bool negated = entry.starts_with('!');
    std::string pattern;
    for (const char letter : entry.substr(negated ? 1 : 0)) pattern += letter == '[' ? "\\[" : std::string(1, letter);
    if (::fnmatch(pattern.c_str(), std::string(name).c_str(), FNM_CASEFOLD) != 0) continue;
    if (negated) return false;
    matched = true;
  }
  return matched;
}

void SshSettings::set(const std::string& keyword, std::vector<std::string> values) {
  if (values.empty()) return;
  if (keyword == "identityfile" || keyword == "certificatefile") {
    std::vector<std::string>& files = values_[keyword];
    if (std::find(files.begin(), files.end(), values.front()) == files.end()) files.push_back(values.front());
    return;
  }
  // Whichever of the two comes first rules out the other.
  if (keyword.starts_with("proxy") && (has("proxycommand") || has("proxyjump"))) return;
  values_.try_emplace(keyword, std::move(values));
}

std::string SshSettings::get(const std::string& keyword) const {
  const std::vector<std::string> values = all(keyword);
  return values.empty() ? "" : values.front();
}

std::vector<std::string> SshSettings::all(const std::string& keyword) const {
  const auto found = values_.find(keyword);
  if (found == values_.end() || lower_case(found->second.front()) == "none") return {};
  return found->second;
}

std::string SshSettings::host_name() const {
  std::string name = has("hostname") ? get("hostname") : "%h";
  for (std::size_t at = 0; (at = name.find("%h", at)) != std::string::npos; at += original_host.size()) {
    name.replace(at, 2, original_host);
  }
  return name;
}

std::string SshSettings::user() const { return has("user") ? get("user") : account.name; }

int SshSettings::port() const { return parse_number<int>(get("port")).value_or(22); }

std::string SshSettings::expand(std::string_view text, bool for_shell) const {
  const std::string own_name = hvdrun::host_name();
  const std::map<char, std::string> tokens = {{'h', host_name()},
                                              {'n', original_host},
                                              {'p', std::to_string(port())},
                                              {'r', user()},
                                              {'u', account.name},
                                              {'d', account.home},
                                              {'i', std::to_string(::getuid())},
                                              {'k', has("hostkeyalias") ? get("hostkeyalias") : original_host},
                                              {'l', own_name},
                                              {'L', own_name.substr(0, own_name.find('.'))}};
  std::string expanded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char next = text[i] == '%' && i + 1 < text.size() ? text[i + 1] : '\0';
    const auto token = tokens.find(next);
    if (token == tokens.end()) {
      expanded += text[i];
    } else {
      expanded += for_shell ? shell_word(token->second) : token->second;
    }
    if (token != tokens.end() || next == '%') ++i;
  }
  return expanded;
}

std::string SshSettings::expand_path(std::string_view text) const {
  std::string path = text.starts_with("~/") ? account.home + expand(text.substr(1)) : expand(text);
  for (std::size_t open = 0; (open = path.find("${", open)) != std::string::npos;) {
    const std::size_t close = path.find('}', open);
    if (close == std::string::npos) break;
    const std::string value = lookup(read_environment(), path.substr(open + 2, close - open - 2)).value_or("");
    path.replace(open, close - open + 1, value);
    open += value.size();
  }
  return path;
}

SshConfig::SshConfig(const std::vector<std::string>& paths, const std::string& home) {
  for (const std::string& path : paths)
    files_.push_back(read(path, std::filesystem::path(path).parent_path(), home, 0));
}

std::vector<SshConfig::Line> SshConfig::read(const std::string& path, const std::string& folder,
                                             const std::string& home, int depth) {
  std::vector<Line> lines;
  const std::string text = try_read_file(path, kMaxSshConfigBytes).value_or("");
  int number = 0;
  for (std::string_view row : split(text, '\n')) {
    ++number;
    row = trim(row);
    const std::size_t end = row.find_first_of(" \t=");
    if (row.starts_with('#') || end == std::string_view::npos) continue;
    std::string_view rest = trim(row.substr(end));
    if (rest.starts_with('=')) rest = trim(rest.substr(1));
    Line& line = lines.emplace_back(Line{lower_case(row.substr(0, end))});
    const auto arguments = arguments_of(line.keyword, rest);
    if (!arguments && problem_.empty()) problem_ = fmt::format("cannot read {}:{}: {}", path, number, printable(row));
    line.arguments = arguments.value_or(std::vector<std::string>{});
    if (line.keyword != "include" || depth == kMaxIncludeDepth) continue;
    for (const std::string& pattern : line.arguments) {
      const std::string full =
          pattern.starts_with("~/") ? home + pattern.substr(1) : (std::filesystem::path(folder) / pattern).string();
      for (const std::string& file : files_matching(full)) {
        if (file != path) line.included.push_back(read(file, folder, home, depth + 1));
      }
    }
  }
  return lines;
}

void SshConfig::apply(SshSettings& settings, const CommandRunner& run) const {
  bool wants_final_pass = false;
  for (const auto& file : files_) wants_final_pass |= apply(file, settings, run, false);
  if (!wants_final_pass) return;
  for (const auto& file : files_) apply(file, settings, run, true);
}

bool SshConfig::apply(const std::vector<Line>& lines, SshSettings& settings, const CommandRunner& run,
                      bool final_pass) {
  bool active = true;
  bool wants_final_pass = false;
  for (const Line& line : lines) {
    if (line.keyword == "host") {
      active =
          matches_ssh_patterns(join(line.arguments, ","), final_pass ? settings.host_name() : settings.original_host);
    } else if (line.keyword == "match") {
      active = match_holds(line.arguments, settings, run, final_pass);
      wants_final_pass |= std::find(line.arguments.begin(), line.arguments.end(), "final") != line.arguments.end();
    } else if (active) {
      for (const auto& file : line.included) wants_final_pass |= apply(file, settings, run, final_pass);
      settings.set(line.keyword, line.arguments);
    }
  }
  return wants_final_pass;
}

}  // namespace hvdrun
