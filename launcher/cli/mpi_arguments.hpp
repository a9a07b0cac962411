#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/cli/option_values.hpp"
#include "launcher/wire/messages.hpp"

namespace hvdrun {

/// --mpi-args and --binding-args, and what hvdrun can carry out of them itself.
struct MpiArguments {
  std::vector<std::string> words;
  std::vector<std::string> binding_words;

  std::vector<std::string> exports;  ///< As for -x.
  std::optional<wire::Binding> binding;
  bool oversubscribes = false;
  std::vector<std::string> unknown_words;
  std::string first_unknown;  ///< If set, only mpirun can carry them out.
};

/// Throws UsageError.
MpiArguments read_mpi_arguments(const OptionValues& values);

}  // namespace hvdrun
