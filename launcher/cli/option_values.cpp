#include "launcher/cli/option_values.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"

namespace hvdrun {
namespace {

template <class Number>
std::optional<Number> number_in_range(const Option& option, std::string_view text) {
  text = trim(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  const auto number = parse_number<Number>(text);
  const bool fits = number && *number >= option.min && *number <= option.max;  // false for NaN
  return fits ? number : std::nullopt;
}

/// YAML 1.1's words, which Horovod's config files use.
std::optional<std::string> normalize_switch(std::string_view text) {
  const std::string word = lower_case(trim(text));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return "1";
  if (word == "false" || word == "no" || word == "off" || word == "0") return "0";
  return std::nullopt;
}

std::optional<std::string> normalize_integers(const Option& option, std::string_view text) {
  std::vector<int> numbers;
  std::vector<std::string> texts;
  for (const std::string_view item : split(text, ',')) {
    const auto number = number_in_range<int>(option, item);
    if (!number) return std::nullopt;
    numbers.push_back(*number);
    texts.push_back(std::to_string(*number));
  }
  const bool fits = option.kind == ValueKind::integer        ? numbers.size() == 1
                    : option.kind == ValueKind::integer_pair ? numbers.size() == 2 && numbers[0] <= numbers[1]
                                                             : !numbers.empty();
  return fits ? std::optional(join(texts, ",")) : std::nullopt;
}

std::vector<std::string> choices_of(const Option& option) {
  const auto choices = split(option.value_name, '|');
  return {choices.begin(), choices.end()};
}

std::optional<std::string> normalize_value(const Option& option, std::string_view text) {
  switch (option.kind) {
    case ValueKind::none:
      return normalize_switch(text);
    case ValueKind::integer:
    case ValueKind::integer_pair:
    case ValueKind::index_list:
      return normalize_integers(option, text);
    case ValueKind::number:
      if (const auto number = number_in_range<double>(option, text)) return fmt::format("{}", *number);
      return std::nullopt;
    case ValueKind::choice:
      for (const std::string& choice : choices_of(option)) {
        if (choice == text) return choice;
      }
      return std::nullopt;
    case ValueKind::text:
      // Scripts pass --mpi-args="$EXTRA" with nothing in it.
      if (text.empty() && option.value_name != "ARGS") return std::nullopt;
      break;
    case ValueKind::optional_text:
      break;
  }
  return std::string(text);
}

}  // namespace

std::string checked_value(const Option& option, std::string_view text, std::string_view source) {
  if (auto value = normalize_value(option, text)) return std::move(*value);
  throw UsageError(fmt::format("{} needs {}, not {}.{}", source, option.accepted_values(), quote(text),
                               option.kind == ValueKind::choice ? suggestion(text, choices_of(option)) : ""));
}

void OptionValues::set(const Option& option, std::string checked) {
  std::vector<std::string>& values = values_[&option];
  if (!option.repeats_add_up) values.clear();
  values.push_back(std::move(checked));
}

void OptionValues::set_from_variable(std::string_view name, std::string_view variable, std::string_view text) {
  const Option& option = option_named(name);
  set(option, checked_value(option, text, fmt::format("the environment variable {}", variable)));
}

bool OptionValues::on(std::string_view name) const {
  return given(name) && (option_named(name).kind != ValueKind::none || text(name) == "1");
}

std::string OptionValues::text(std::string_view name) const {
  const Option& option = option_named(name);
  const auto found = values_.find(&option);
  if (found == values_.end()) return std::string(option.default_value);
  return join(found->second, option.value_name == "ARGS" ? " " : ",");
}

std::vector<int> OptionValues::integers(std::string_view name) const {
  std::vector<int> numbers;
  const std::string list = text(name);
  for (const std::string_view word : split(list, ',')) numbers.push_back(parse_number<int>(word).value());
  return numbers;
}

std::optional<double> OptionValues::number(std::string_view name) const { return parse_number<double>(text(name)); }

std::optional<int> OptionValues::integer(std::string_view name) const { return parse_number<int>(text(name)); }

std::vector<std::string> OptionValues::all(std::string_view name) const {
  const auto found = values_.find(&option_named(name));
  return found == values_.end() ? std::vector<std::string>{} : found->second;
}

}  // namespace hvdrun
