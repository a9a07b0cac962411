#pragma once

#include <map>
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
  bool shows_map = false;
  std::map<std::string, std::string> flags;  ///< hvdrun's equivalent flags, with their checked values.

  std::vector<std::string> login_commands;  ///< The first that is installed logs in to the hosts.
  std::vector<std::string> login_arguments;
  std::optional<int> max_concurrent_logins;
  bool avoids_srun = false;

  std::vector<std::string> hydra_words;  ///< Those that the members above do not translate for MPICH's mpirun.
  std::string first_unknown;             ///< If set, only mpirun can carry them out.
};

/// Throws UsageError.
MpiArguments read_mpi_arguments(const OptionValues& values);

/// One spelling for each of mpirun's flags: "-map-by" for "--map-by=node". Other words stay as they are.
std::string mpirun_flag(std::string_view word);
/// Open MPI 4's name for a parameter: "plm_rsh_args" for "plm_ssh_args".
std::string mpirun_parameter(std::string name);

}  // namespace hvdrun
