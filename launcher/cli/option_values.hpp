#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/cli/option_table.hpp"

namespace hvdrun {

/// The value in its normal spelling; "1" or "0" for a switch. The UsageError begins with `source`.
std::string checked_value(const Option& option, std::string_view text, std::string_view source);

/// The options that the user gave, with checked values. Options are asked for by name, such as "--num-proc".
class OptionValues {
 public:
  /// The last value wins, unless the option's repeats add up.
  void set(const Option& option, std::string checked);

  /// Throws UsageError, which names the variable.
  void set_from_variable(std::string_view name, std::string_view variable, std::string_view text);

  bool given(std::string_view name) const { return values_.contains(&option_named(name)); }
  /// A switch that is on, or any other option that is given.
  bool on(std::string_view name) const;

  /// These fall back on the table's default. Repeats that add up are joined into one list.
  std::string text(std::string_view name) const;
  std::vector<int> integers(std::string_view name) const;
  std::optional<double> number(std::string_view name) const;
  std::optional<int> integer(std::string_view name) const;
  std::vector<std::string> all(std::string_view name) const;

 private:
  std::map<const Option*, std::vector<std::string>> values_;
};

}  // namespace hvdrun
