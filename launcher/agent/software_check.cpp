#include "launcher/agent/software_check.hpp"

#include <filesystem>

#include "common/text.hpp"

namespace hvdrun {
namespace {

constexpr double kLimitSeconds = 10;

/// Importing PyTorch takes seconds, and much longer from a file server, so its version file is read if it has one.
constexpr const char* kVersionScript = R"(
import importlib.util, os, platform, runpy
try:
    path = os.path.join(os.path.dirname(importlib.util.find_spec("torch").origin), "version.py")
    torch = runpy.run_path(path)["__version__"] if os.path.exists(path) else __import__("torch").__version__
except Exception:
    torch = ""
print(platform.python_version(), torch)
)";

std::string existing(const std::string& directory) {
  std::error_code ignored;
  return std::filesystem::is_directory(directory, ignored) ? directory : "/";
}

std::string word_of_last_line(const std::optional<std::string>& output, std::size_t index) {
  const std::string line = last_line(trim(output.value_or("")));
  const std::vector<std::string_view> words = split_words(line);
  return index < words.size() ? std::string(words[index]) : "";
}

}  // namespace

SoftwareCheck::SoftwareCheck(const AgentContext& agent, const JobCommand& command, const std::string& python,
                             std::function<void(wire::SoftwareVersions)> done)
    : done_(std::move(done)),
      python_(agent.loop, agent.reaper,
              {{python, "-B", "-c", kVersionScript}, command.environment, existing(command.directory)}, kLimitSeconds,
              [this](const std::optional<std::string>& output) {
                versions_.python = word_of_last_line(output, 0);
                versions_.torch = word_of_last_line(output, 1);
                answered();
              }),
      gpu_driver_(agent.loop, agent.reaper,
                  {{"nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"}, command.environment},
                  kLimitSeconds, [this](const std::optional<std::string>& output) {
                    versions_.gpu_driver = word_of_last_line(output, 0);
                    answered();
                  }) {}

void SoftwareCheck::answered() {
  --unanswered_;
  if (unanswered_ == 0) done_(versions_);
}

}  // namespace hvdrun
