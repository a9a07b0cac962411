// usage: fill_template TEMPLATE OUTPUT
// Makes the man page and the shell completions, by replacing the template's @MARKERS@ with text from the option table.
#include <fmt/core.h>

#include <fstream>
#include <sstream>

#include "common/shell_words.hpp"
#include "common/text.hpp"
#include "common/version.hpp"
#include "launcher/cli/help.hpp"

namespace hvdrun {
namespace {

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result(text);
  for (std::size_t at = result.find(from); at != std::string::npos; at = result.find(from, at + to.size())) {
    result.replace(at, from.size(), to);
  }
  return result;
}

/// Dashes and quotes stay those that a shell takes.
std::string roff(std::string_view text) { return replaced(replaced(text, "-", "\\-"), "'", "\\(aq"); }

std::string man_options() {
  std::string text;
  for (const OptionGroup& group : option_groups()) {
    text += fmt::format(".SS {}\n", group.title);
    for (const Option& option : group.options) {
      const std::vector<std::string> flags = option.flags();
      text += fmt::format(".TP\n\\fB{}\\fI{}\\fR\n{}\n", roff(join(flags, "\\fR, \\fB")),
                          roff(value_placeholder(option)), roff(option_description(option)));
    }
  }
  return std::string(trim(text));
}

std::string man_statuses() {
  std::string text;
  for (const auto& [status, meaning] : kExitStatusMeanings)
    text += fmt::format(".TP\n.B {}\n{}\n", status, roff(meaning));
  return std::string(trim(text));
}

/// What a shell can offer for the value: "file", "directory", "host", "a|b", or "other" for nothing.
std::string_view value_source(const Option& option) {
  if (option.kind == ValueKind::choice) return option.value_name;
  if (option.name() == "--hosts") return "host";
  if (option.value_name == "DIR") return "directory";
  return option.value_name == "FILE" || option.value_name == "PATH" || option.value_name == "COMMAND" ? "file"
                                                                                                      : "other";
}

int value_count(const Option& option) {
  return option.kind == ValueKind::none ? 0 : option.kind == ValueKind::integer_pair ? 2 : 1;
}

std::string bash_flags() {
  std::vector<std::string> entries;
  for (const Option* option : all_options()) {
    for (const std::string& flag : option->flags()) {
      entries.push_back(fmt::format("[{}]='{} {}'", flag, value_count(*option), value_source(*option)));
    }
  }
  return join(entries, "\n    ");
}

std::string zsh_values(const Option& option) {
  const std::string_view source = value_source(option);
  const std::string action = source == "file"        ? "_files"
                             : source == "directory" ? "_directories"
                             : source == "host"      ? "_sequence _hosts"
                             : source == "other"     ? " "
                                                     : fmt::format("({})", replaced(source, "|", " "));
  std::string text;
  for (int value = 0; value < value_count(option); ++value) {
    text += fmt::format("{}{}:{}", option.kind == ValueKind::optional_text ? "::" : ":", option.value_name, action);
  }
  return text;
}

std::string zsh_flags() {
  std::vector<std::string> entries;
  for (const Option* option : all_options()) {
    const std::vector<std::string> flags = option->flags();
    const std::string exclusions = option->repeats_add_up ? "*" : fmt::format("({})", join(flags, " "));
    const std::string_view sentence =
        option->help.substr(0, std::min(option->help.find(". "), option->help.size() - 1));
    for (const std::string& flag : flags) {
      const bool is_negation = fmt::format(" {} ", option->negations).find(" " + flag + " ") != std::string::npos;
      const std::string help = is_negation ? fmt::format("The opposite of {}", option->name())
                                           : replaced(replaced(sentence, "[", "\\["), "]", "\\]");
      const bool takes_equals = value_count(*option) == 1 && flag.starts_with("--");
      entries.push_back(shell_word(
          fmt::format("{}{}{}[{}]{}", exclusions, flag, takes_equals ? "=" : "", help, zsh_values(*option))));
    }
  }
  return join(entries, "\n  ");
}

std::string filled(std::string text) {
  text = replaced(text, "@VERSION@", version());
  text = replaced(text, "@MAN_OPTIONS@", man_options());
  text = replaced(text, "@MAN_STATUSES@", man_statuses());
  text = replaced(text, "# @BASH_FLAGS@", bash_flags());
  return replaced(text, "# @ZSH_FLAGS@", zsh_flags());
}

}  // namespace
}  // namespace hvdrun

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: fill_template TEMPLATE OUTPUT");
  std::ostringstream text;
  text << std::ifstream(argv[1]).rdbuf();
  if (!text) throw std::runtime_error(fmt::format("cannot read {}", argv[1]));
  std::ofstream output(argv[2]);
  output << hvdrun::filled(text.str()) << std::flush;
  if (!output) throw std::runtime_error(fmt::format("cannot write {}", argv[2]));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
