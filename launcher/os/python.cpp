#include "launcher/os/python.hpp"

#include <filesystem>
#include <fstream>
#include <system_error>

#include "common/text.hpp"
#include "launcher/os/run_command.hpp"
#include "launcher/os/spawn.hpp"
#include "launcher/os/system.hpp"

namespace hvdrun {

bool names_python_code(const std::vector<std::string>& command) {
  return !command.empty() && (command.front() == "-m" || command.front().ends_with(".py"));
}

bool is_python(const std::string& program) {
  const std::string name = std::filesystem::path(program).filename();
  return name.starts_with("python") && name.find_first_not_of("0123456789.t", 6) == std::string::npos;
}

std::string preferred_python(const Environment& environment) {
  if (auto named = lookup(environment, "PYTHON_EXEC")) return *named;
  // The installer has written its own interpreter into this script's first line.
  constexpr double kLimitSeconds = 60;
  const auto output = output_of({program_directory() + "/hvd-which-python"}, environment, kLimitSeconds);
  return output ? last_line(trim(*output)) : kDefaultPython;
}

std::string available_python(const std::string& preferred, const Environment& environment,
                             const std::string& directory) try {
  find_program(preferred, environment, directory);
  return preferred;
} catch (const std::system_error&) {
  return kDefaultPython;
}

bool needs_python(const std::vector<std::string>& command, const Environment& environment,
                  const std::string& directory) try {
  if (!names_python_code(command)) return false;
  std::ifstream script(std::filesystem::path(directory) / find_program(command.front(), environment, directory));
  return script.get() != '#' || script.get() != '!';
} catch (const std::system_error&) {
  return true;
}

}  // namespace hvdrun
