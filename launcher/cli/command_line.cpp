// Not cxxopts, which knows no -np, abbreviations or flags with two values, and cannot tell where the command begins.
#include "launcher/cli/command_line.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/cli/torchrun_flags.hpp"
#include "launcher/os/spawn.hpp"

namespace hvdrun {
namespace {

struct Spelling {
  std::string_view text;
  const Option* option = nullptr;
  bool negated = false;
};

struct Flag {
  Spelling spelling;
  std::optional<std::string> value;
};

const std::vector<Spelling>& all_spellings() {
  static const std::vector<Spelling> spellings = [] {
    std::vector<Spelling> found;
    for (const Option* option : all_options()) {
      for (const std::string_view text : split_words(option->spellings)) found.push_back({text, option, false});
      for (const std::string_view text : split_words(option->negations)) found.push_back({text, option, true});
    }
    return found;
  }();
  return spellings;
}

bool looks_like_flag(std::string_view word) {
  return word.size() > 1 && word.front() == '-' && !parse_number<double>(word) &&
         word.find(' ') == std::string_view::npos;
}

std::string with_dashes(std::string_view flag) {
  std::string text(flag);
  std::replace(text.begin(), text.end(), '_', '-');
  return text;
}

[[noreturn]] void refuse_unknown_flag(std::string_view name) {
  refuse_torchrun_flag(with_dashes(name));
  constexpr std::array kOfMpirun = {"-mca", "-gmca", "-oversubscribe", "-allow-run-as-root", "-map-by", "-rank-by"};
  if (std::ranges::find(kOfMpirun, name.substr(name.starts_with("--") ? 1 : 0)) != kOfMpirun.end()) {
    throw UsageError(fmt::format("unknown flag {0}. It is mpirun's: write --mpi-args='{0} ...'.", name));
  }
  std::vector<std::string> known;
  for (const Spelling& spelling : all_spellings()) known.emplace_back(spelling.text);
  const std::string hint = suggestion(name, known);
  throw UsageError(
      fmt::format("unknown flag {}.{}", printable(name), hint.empty() ? " hvdrun --help lists the flags." : hint));
}

/// Web pages and word processors turn "-" and "--" into these.
void refuse_typographic_dash(std::string_view word) {
  const std::string_view start = word.substr(word.starts_with('-') ? 1 : 0);
  for (const std::string_view dash : {"\u2010", "\u2011", "\u2012", "\u2013", "\u2014", "\u2212"}) {
    if (!start.starts_with(dash)) continue;
    throw UsageError(fmt::format(
        "{} begins with a typographic dash, as text from a web page can. Retype it with '-' or '--'", quote(word)));
  }
}

/// In "-H a:2 b:2 ./train" or "-H a, b ./train", the second host would be taken for the program.
void refuse_host_as_program(const CommandLine& line) {
  if (line.command.empty() || line.order.empty() || line.order.back() != &option_named("--hosts")) return;
  const std::string& word = line.command.front();
  const std::string hosts = line.values.text("--hosts");
  const bool has_slots = word.find(':') != std::string::npos && is_word_of(word, "_.-@:,[]");
  const bool continues_list = hosts.ends_with(',') && line.command.size() > 1 && is_word_of(word, "_.-@,[]") &&
                              !is_on_path(word, read_environment());
  if (!has_slots && !continues_list) return;
  throw UsageError(
      fmt::format("{} looks like a host, not a program. Separate hosts by commas, without spaces: -H {}{}{}",
                  quote(word), printable(hosts), hosts.ends_with(',') ? "" : ",", printable(word)));
}

/// The flags that a word may stand for. `can_be_shortened` tells those of which a prefix will do.
std::vector<Flag> matching_flags(std::string_view word, bool Option::*can_be_shortened) {
  const std::size_t equals = word.find('=');
  const std::string name = with_dashes(word.substr(0, equals));
  std::optional<std::string> attached;
  if (equals != std::string_view::npos) attached = word.substr(equals + 1);

  std::vector<Flag> matches;
  for (const Spelling& spelling : all_spellings()) {
    const std::string text = with_dashes(spelling.text);
    if (text == name) return {{spelling, attached}};
    const auto same_meaning = [&](const Flag& match) {
      return match.spelling.option == spelling.option && match.spelling.negated == spelling.negated;
    };
    if (std::any_of(matches.begin(), matches.end(), same_meaning)) continue;
    if (text.size() == 2 && word.starts_with(text)) {
      matches.push_back({spelling, std::string(word.substr(2))});
    } else if (spelling.option->*can_be_shortened && name != "-" && name != "--" && text.starts_with(name)) {
      matches.push_back({spelling, attached});
    }
  }
  return matches;
}

Flag identify_flag(std::string_view word) {
  const std::string_view name = word.substr(0, word.find('='));
  std::vector<Flag> matches = matching_flags(word, &Option::horovod);
  // "--np" is a misspelt -np, whatever torchrun makes of it.
  if (matches.empty() && name != "--np") matches = matching_flags(word, &Option::torchrun);
  if (matches.size() > 1) {
    std::vector<std::string> names;
    names.reserve(matches.size());
    for (const Flag& match : matches) names.emplace_back(match.spelling.text);
    throw UsageError(fmt::format("the flag {} is ambiguous: it could be {}", printable(name), join(names, ", ")));
  }
  // "-verbose" is a misspelt flag, not -v with a value.
  const auto is_switch_with_more = [&](const Spelling& spelling) {
    return spelling.text.size() == 2 && spelling.text != name && spelling.option->kind == ValueKind::none;
  };
  if (matches.empty() || is_switch_with_more(matches[0].spelling)) refuse_unknown_flag(name);
  return matches.front();
}

class FlagScanner {
 public:
  explicit FlagScanner(std::span<const std::string> arguments) : rest_(arguments) {}

  CommandLine scan() {
    CommandLine line;
    while (!rest_.empty() && rest_.front() != "--") {
      refuse_typographic_dash(rest_.front());
      if (rest_.front().size() < 2 || !rest_.front().starts_with('-')) break;
      const Flag flag = identify_flag(next());
      check_exclusions(flag.spelling);
      const Option& option = *flag.spelling.option;
      line.values.set(option, checked_value(option, value_of(flag), flag.spelling.text));
      line.order.push_back(&option);
    }
    if (!rest_.empty() && rest_.front() == "--") next();
    line.command.assign(rest_.begin(), rest_.end());
    return line;
  }

 private:
  const std::string& next() {
    const std::string& word = rest_.front();
    rest_ = rest_.subspan(1);
    return word;
  }

  bool value_follows() const { return !rest_.empty() && !looks_like_flag(rest_.front()); }

  std::string next_value(const Spelling& spelling) {
    if (value_follows()) return next();
    const bool dashed = !rest_.empty() && spelling.option->kind == ValueKind::text;
    throw UsageError(fmt::format("{} needs {}.{}", spelling.text, spelling.option->accepted_values(),
                                 dashed ? fmt::format(" If it begins with '-', write {}=VALUE.", spelling.text) : ""));
  }

  std::string value_of(const Flag& flag) {
    const ValueKind kind = flag.spelling.option->kind;
    if (kind == ValueKind::none) {
      if (flag.value) throw UsageError(fmt::format("{} takes no value", flag.spelling.text));
      return flag.spelling.negated ? "0" : "1";
    }
    if (flag.value) return *flag.value;
    if (kind == ValueKind::optional_text && !value_follows()) return "";
    std::string value = next_value(flag.spelling);
    return kind == ValueKind::integer_pair ? value + "," + next_value(flag.spelling) : value;
  }

  void check_exclusions(const Spelling& spelling) {
    const Option& option = *spelling.option;
    for (const Spelling& earlier : seen_) {
      const bool clash = earlier.option == &option
                             ? !option.negations.empty() && earlier.text != spelling.text
                             : !option.excludes.empty() && earlier.option->excludes == option.excludes;
      if (clash)
        throw UsageError(fmt::format("{} and {} exclude each other; give only one", earlier.text, spelling.text));
    }
    const auto same = [&](const Spelling& earlier) { return earlier.text == spelling.text; };
    if (std::none_of(seen_.begin(), seen_.end(), same)) seen_.push_back(spelling);
  }

  std::span<const std::string> rest_;
  std::vector<Spelling> seen_;
};

}  // namespace

CommandLine parse_command_line(std::span<const std::string> arguments) {
  CommandLine line = FlagScanner(arguments).scan();
  refuse_host_as_program(line);
  return line;
}

}  // namespace hvdrun
