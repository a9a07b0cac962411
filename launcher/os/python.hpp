// Commands that name a Python script or module, but no interpreter: `train.py ARGS` and `-m MODULE ARGS`.
#pragma once

#include <string>
#include <vector>

#include "common/environment.hpp"
#include "launcher/base/namespace.hpp"

namespace hvdrun {

inline constexpr const char* kDefaultPython = "python3";

/// Whether the command has one of the two forms.
bool names_python_code(const std::vector<std::string>& command);
/// Whether the program is called python, python3.12 or the like.
bool is_python(const std::string& program);

/// PYTHON_EXEC, as under torchrun; or the Python that pip has installed hvdrun into; or the default. Runs a command, so
/// no event loop may exist yet.
std::string preferred_python(const Environment& environment);
/// `preferred` if this host has it, and otherwise the default.
std::string available_python(const std::string& preferred, const Environment& environment,
                             const std::string& directory);

/// Whether the command needs an interpreter before it, on this host. An executable script with a #! line does not.
bool needs_python(const std::vector<std::string>& command, const Environment& environment,
                  const std::string& directory);

}  // namespace hvdrun
