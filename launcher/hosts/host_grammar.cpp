#include "launcher/hosts/host_grammar.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "common/ip_address.hpp"
#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/hosts/name_ranges.hpp"

namespace hvdrun {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_blank(char letter) { return letter == ' ' || letter == '\t' || letter == '\v' || letter == '\f'; }
bool all_digits(std::string_view text) { return !text.empty() && std::all_of(text.begin(), text.end(), is_digit); }

/// Names reach ssh's command line and ProxyCommand, so they can be neither an option nor shell syntax.
bool is_safe_name(std::string_view name, std::string_view punctuation) {
  return is_word_of(name, punctuation) && name.front() != '-' && name.front() != '.';
}

bool is_ipv6_address(std::string_view text) {
  const std::size_t zone = text.find('%');
  if (zone != std::string_view::npos && !is_safe_name(text.substr(zone + 1), "_.-")) return false;
  const auto address = text.find('/') == std::string_view::npos ? Subnet::parse(text.substr(0, zone)) : std::nullopt;
  return address && address->is_ipv6();
}

int bounded_number(std::string_view text, std::string_view what, int min, int max) {
  const auto number = parse_number<int>(text);
  if (!number || *number < min || *number > max) {
    throw UsageError(fmt::format("{} must be a whole number from {} to {}, not {}", what, min, max, quote(text)));
  }
  return *number;
}

std::string user_name(std::string_view text) {
  if (!is_safe_name(text, "_.-@")) throw UsageError(fmt::format("{} is not a user name", quote(text)));
  return std::string(text);
}

class LineParser {
 public:
  explicit LineParser(std::string_view line) : rest_(line) {}

  std::vector<HostEntry> parse() {
    std::vector<HostEntry> entries;
    while (!at_line_end()) {
      if (accept(',')) continue;
      entries.push_back(parse_entry());
    }
    return entries;
  }

 private:
  HostEntry parse_entry() {
    entry_ = {};
    max_slots_.reset();
    parse_login(word());
    if (accept(':')) set_slots(word());
    while (!at_line_end() && !rest_.starts_with(',')) {
      const std::string_view first = word();
      if (accept('=')) {
        set(lower_case(first), value(lower_case(first) == "gpus"));
      } else if (!entry_.slots_given && all_digits(first)) {
        set_slots(first);
        skip_grid_engine_columns();
      } else {
        throw UsageError(fmt::format("unexpected {}; separate hosts by commas or new lines", quote(first)));
      }
    }
    if (max_slots_ && !entry_.slots_given) set_slots(std::to_string(*max_slots_));
    if (max_slots_ && entry_.settings.slots > *max_slots_) throw UsageError("slots is greater than max_slots");
    return std::move(entry_);
  }

  void parse_login(std::string_view text) {
    if (const std::size_t at = text.rfind('@'); at != std::string_view::npos) {
      entry_.settings.user = user_name(text.substr(0, at));
      text.remove_prefix(at + 1);
    }
    if (is_ipv6_address(text)) {
      entry_.names.emplace_back(text);
      return;
    }
    const std::size_t close = text.starts_with('[') ? text.find(']') : std::string_view::npos;
    const bool bracketed = close != std::string_view::npos && is_ipv6_address(text.substr(1, close - 1));
    const std::size_t colon = text.find(':', bracketed ? close : 0);
    const std::string_view name = text.substr(0, colon);
    if (bracketed && name.size() == close + 1) {
      entry_.names.emplace_back(name.substr(1, close - 1));
    } else if (std::count(text.begin(), text.end(), ':') > 1) {
      throw UsageError(fmt::format("{} is neither NAME:SLOTS nor an IPv6 address", quote(text)));
    } else {
      entry_.names = expand_name_ranges(name, kMaxHosts - names_);
      // Only digits differ between the names.
      if (!is_safe_name(entry_.names.front(), "_.-") || all_digits(entry_.names.front())) {
        throw UsageError(
            fmt::format("{} is not a host name, which has letters, digits, '_', '.' and '-', "
                        "and neither begins with '-' nor is a number",
                        quote(name)));
      }
    }
    names_ += entry_.names.size();
    if (colon == std::string_view::npos) return;
    set_slots(colon + 1 == text.size() ? word() : text.substr(colon + 1));
    entry_.slots_look_like_port = entry_.settings.slots == 22 || entry_.settings.slots == 2222;
  }

  void set(const std::string& key, std::string_view text) {
    Host& host = entry_.settings;
    if (text.empty()) throw UsageError(fmt::format("{} has no value", quote(key + "=")));
    if (text.find('\0') != std::string_view::npos) throw UsageError(fmt::format("{} holds a zero byte", quote(text)));
    if (key == "slots" || key == "cpu" || key == "count") {
      set_slots(text);
    } else if (key == "max_slots" || key == "max-slots") {
      max_slots_ = bounded_number(text, key, 0, kMaxSlotsPerHost);
    } else if (key == "user" || key == "username") {
      host.user = user_name(text);
    } else if (key == "port") {
      host.port = bounded_number(text, "the port", 1, 65535);
    } else if (key == "gpus") {
      host.gpus.clear();
      for (const std::string_view item : split(text, ',')) {
        host.gpus.push_back(bounded_number(trim(item), "each entry of the list", 0, kMaxSlotsPerHost));
      }
    } else if (key == "address") {
      const auto address = text.find('/') == std::string_view::npos ? Subnet::parse(text) : std::nullopt;
      if (!address) throw UsageError(fmt::format("address must be a numeric IP address, not {}", quote(text)));
      host.address = address->address();
    } else if (key == "ifhn" && Subnet::parse(text)) {
      set("address", text);
    } else if (key == "ifhn" || key == "binding") {
      entry_.ignored_key = key;
    } else if (key == "wdir") {
      host.wdir = text;
    } else {
      const std::vector<std::string> keys = {"slots", "max_slots", "user", "port", "gpus", "address", "wdir"};
      throw UsageError(fmt::format("unknown setting {}.{}", quote(key), suggestion(key, keys)));
    }
  }

  void set_slots(std::string_view text) {
    const int slots = bounded_number(text, "the number of slots", 0, kMaxSlotsPerHost);
    if (entry_.slots_given && slots != entry_.settings.slots) throw UsageError("the slots are given twice");
    entry_.settings.slots = slots;
    entry_.slots_given = true;
  }

  /// "ash 4 gpu.q@ash UNDEFINED", but not "ash 4 port=22", and not "ash 4 elm 2", which would lose a host.
  void skip_grid_engine_columns() {
    const auto columns = split_words(rest_.substr(0, rest_.find('#')));
    if (columns.empty() || columns[0].find_first_of("=,") != std::string_view::npos) return;
    const bool is_queue = columns[0].find('@') != std::string_view::npos || columns[0].ends_with(".q");
    if (is_queue || (columns.size() > 1 && !all_digits(columns[1]) && !columns[1].starts_with('='))) rest_ = {};
  }

  bool at_line_end() {
    while (!rest_.empty() && is_blank(rest_.front())) rest_.remove_prefix(1);
    return rest_.empty() || rest_.front() == '#';
  }

  bool accept(char letter) {
    if (at_line_end() || rest_.front() != letter) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string_view take(std::size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  /// Up to a blank, '=', '#' or ',', none of which count inside brackets.
  std::string_view word() {
    if (at_line_end()) return {};
    std::size_t length = 0;
    for (bool bracketed = false; length < rest_.size(); ++length) {
      const char letter = rest_[length];
      if (!bracketed && (is_blank(letter) || letter == '=' || letter == '#' || letter == ',')) break;
      bracketed = letter == '[' || (bracketed && letter != ']');
    }
    return take(length);
  }

  /// Quoted, or up to a blank or a comma. In a list, a comma between numbers belongs to the value.
  std::string_view value(bool list) {
    if (at_line_end()) return {};
    if (rest_.front() == '"' || rest_.front() == '\'') {
      const std::size_t close = rest_.find(rest_.front(), 1);
      if (close == std::string_view::npos) throw UsageError("a quote is not closed");
      return take(close + 1).substr(1, close - 1);
    }
    std::size_t end = rest_.find_first_of(" \t,#");
    while (list && end != std::string_view::npos && rest_[end] == ',') {
      const std::size_t start = std::min(rest_.find_first_not_of(" \t", end + 1), rest_.size());
      const std::size_t next = rest_.find_first_of(" \t,#", start);
      if (!all_digits(rest_.substr(start, next - start))) break;
      end = next;
    }
    return take(end);
  }

  std::string_view rest_;
  HostEntry entry_;
  std::optional<int> max_slots_;
  std::size_t names_ = 0;
};

}  // namespace

std::vector<HostEntry> parse_host_line(std::string_view line) { return LineParser(line).parse(); }

std::string_view accepted_host_forms() {
  return "Accepted forms: NAME, NAME:SLOTS, NAME SLOTS, NAME slots=N, USER@NAME, node[01-08], [IPv6]:SLOTS,\n"
         "each with any of max_slots= user= port= gpus= address= wdir=";
}

}  // namespace hvdrun
