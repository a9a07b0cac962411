#include "launcher/transport/ssh/config_outline.hpp"

#include <netdb.h>

#include <algorithm>
#include <array>

#include "common/handles.hpp"
#include "common/text.hpp"
#include "launcher/os/interfaces.hpp"
#include "launcher/transport/ssh/ssh_patterns.hpp"

namespace hvdrun {
namespace {

/// Without quotes, and so cut at least wherever OpenSSH cuts.
std::vector<std::string> unquoted_words(std::string_view line) {
  std::string text(line);
  std::erase_if(text, [](char letter) { return letter == '"' || letter == '\''; });
  std::ranges::replace(text, '=', ' ');
  const std::vector<std::string_view> words = split_words(text);
  return {words.begin(), words.end()};
}

/// Whether the criteria of a Match line compare names, and nothing else.
bool compares_only_names(std::span<const std::string> words) {
  constexpr std::array kAlone = {"all", "final", "canonical"};
  constexpr std::array kWithPatterns = {"host", "originalhost", "user", "localuser", "tagged"};
  bool patterns_follow = false;
  for (const std::string& word : words) {
    const std::string criterion = lower_case(word.starts_with('!') ? word.substr(1) : word);
    if (criterion == "exec") return false;
    if (patterns_follow) {
      patterns_follow = false;
      continue;
    }
    patterns_follow = std::ranges::count(kWithPatterns, criterion) > 0;
    if (!patterns_follow && std::ranges::count(kAlone, criterion) == 0) return false;
  }
  return true;
}

/// OpenSSH rewrites an address such as 10.1 or fd00:0::1 in its usual form.
bool is_unusual_address(const std::string& name) {
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST;
  addrinfo* first = nullptr;
  if (::getaddrinfo(name.c_str(), nullptr, &hints, &first) != 0) return false;
  const CHandle<addrinfo, ::freeaddrinfo> owner(first);
  return numeric_address(*first->ai_addr) != name;
}

}  // namespace

ConfigOutline::ConfigOutline(std::span<const std::string> texts) {
  for (const std::string& text : texts) {
    blocks_.emplace_back();
    for (const std::string_view line : split(text, '\n')) add_line(trim(line));
  }
}

void ConfigOutline::add_line(std::string_view line) {
  const std::vector<std::string> words = unquoted_words(line);
  if (words.empty() || line.starts_with('#')) return;
  const std::string keyword = lower_case(words.front());
  const auto arguments = std::span(words).subspan(1);
  const bool has_plain_keyword = is_word_of(line.substr(0, line.find_first_of(" \t=")), "");
  const bool has_escape = line.find('\\') != std::string_view::npos || line.find('\0') != std::string_view::npos;
  is_static_ &= has_plain_keyword;
  if (keyword == "host" || keyword == "match") {
    is_static_ &= !has_escape && (keyword == "host" || compares_only_names(arguments));
    blocks_.emplace_back();
    if (keyword == "host") blocks_.back().host_patterns.assign(arguments.begin(), arguments.end());
    add_patterns(arguments);
  } else if (keyword == "hostname") {
    const bool is_template = arguments.size() == 1 && arguments.front().find("%h") != std::string::npos &&
                             is_word_of(expand_host_name(arguments.front(), "h"), "_.-");
    if (is_template) host_name_templates_.insert(arguments.front());
    blocks_.back().is_specific |= !is_template;
  } else if (keyword == "stricthostkeychecking") {
    blocks_.back().sets_ask |= !arguments.empty() && lower_case(arguments.front()) == "ask";
  } else if (keyword != "proxycommand") {
    blocks_.back().is_specific |= line.find('%') != std::string_view::npos;
  }
}

void ConfigOutline::add_patterns(std::span<const std::string> words) {
  for (const std::string& word : words) {
    for (std::string_view pattern : split(word, ',')) {
      if (pattern.starts_with('!')) pattern.remove_prefix(1);
      patterns_.emplace(pattern);
      patterns_.insert(lower_case(pattern));
    }
  }
}

bool ConfigOutline::Block::may_apply(std::span<const std::string> names) const {
  for (const std::string& pattern : host_patterns) {
    for (const std::string& name : names) {
      if (matches_ssh_pattern(pattern, name)) return true;
    }
  }
  return host_patterns.empty();
}

std::vector<std::string> ConfigOutline::spellings(const std::string& name) const {
  std::vector<std::string> names = {name, lower_case(name)};
  for (const std::string& value : host_name_templates_) {
    if (value != "%h") names.push_back(lower_case(expand_host_name(value, name)));
  }
  return names;
}

std::optional<std::string> ConfigOutline::group_of(const std::string& name) const {
  if (!is_static_) return std::nullopt;
  const std::vector<std::string> names = spellings(name);
  const auto singles_it_out = [&](const Block& block) { return block.is_specific && block.may_apply(names); };
  if (std::ranges::any_of(blocks_, singles_it_out) || std::ranges::any_of(names, is_unusual_address)) {
    return "only " + name;
  }
  std::string matches;
  for (const std::string& spelling : names) {
    for (const std::string& pattern : patterns_) {
      if (matches_ssh_pattern(pattern, spelling)) matches += pattern + " ";
    }
    matches += "\n";
  }
  return matches;
}

std::optional<SshSettings> ConfigOutline::transfer(SshSettings settings, const std::string& model,
                                                   const std::string& name) const {
  if (settings.get("canonicalizehostname") != "false" ||
      settings.get("canonicalizepermittedcnames").find(':') != std::string::npos) {
    return std::nullopt;
  }
  if (model == name) return settings;
  const std::vector<std::string> models = spellings(model);
  const auto found = std::find(models.begin() + 1, models.end(), settings.host_name());
  if (std::count(found, models.end(), settings.host_name()) != 1) return std::nullopt;
  settings.values["hostname"] = {spellings(name)[found - models.begin()]};
  if (settings.has("host")) settings.values["host"] = {name};
  return settings;
}

bool ConfigOutline::may_set_ask(const std::string& name, const std::string& host_name) const {
  const std::array names = {name, host_name};
  return std::ranges::any_of(blocks_, [&](const Block& block) { return block.sets_ask && block.may_apply(names); });
}

}  // namespace hvdrun
