// Every option is declared once, here. Parsing, the config file, --help, the man page and completion read this table.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

enum class ValueKind : std::uint8_t {
  none,     ///< A switch. With `negations`, it can also be turned off.
  integer,  ///< Within min..max.
  number,   ///< The same, and may have a fraction.
  integer_pair,
  index_list,  ///< "0,0,1"
  choice,      ///< One of the words that `value_name` lists, as "a|b".
  text,
  optional_text,
};

/// Names are lists, separated by spaces.
struct Option {
  std::string_view spellings;  ///< The first long one is the option's name.
  std::string_view negations;
  ValueKind kind = ValueKind::none;
  std::string_view value_name;
  double min = 0;
  double max = std::numeric_limits<std::int32_t>::max();
  bool repeats_add_up = false;
  std::string_view default_value;
  std::string_view variable;     ///< The environment variable that workers get when the option is given.
  std::int64_t scale = 1;        ///< The variable is the value times this; -1 inverts a switch.
  std::string_view needs;        ///< Acts only with this other option.
  std::string_view config_keys;  ///< "section.key". A leading '!' inverts a switch.
  std::string_view excludes;     ///< Options with the same word here exclude each other.
  bool horovod = true;           ///< horovodrun has it, so it can be abbreviated.
  bool torchrun = false;         ///< The same for torchrun, where none of horovodrun's flags matches.
  std::string_view help;

  /// "--num-proc".
  std::string_view name() const;
  /// Its spellings, and then its negations.
  std::vector<std::string> flags() const;
  /// "a whole number from 1 to 65535", for errors.
  std::string accepted_values() const;
};

struct OptionGroup {
  std::string_view title;
  std::vector<Option> options;
};

const std::vector<OptionGroup>& option_groups();
const std::vector<const Option*>& all_options();
/// Throws std::logic_error for a name that the table lacks.
const Option& option_named(std::string_view name);

}  // namespace hvdrun
