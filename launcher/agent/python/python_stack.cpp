#include "launcher/agent/python/python_stack.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "common/text.hpp"
#include "launcher/agent/python/hook_files.hpp"
#include "launcher/base/namespace.hpp"

namespace hvdrun {
namespace {

/// By how well a frame there tells the user where the rank is.
enum class Origin : std::uint8_t { user, package, pytorch, standard_library };

struct Frame {
  std::string_view file;
  std::string_view line;
  std::string_view function;
  Origin origin = Origin::user;
};

/// `  File "train.py", line 88 in main`
std::optional<Frame> parse_frame(std::string_view text) {
  constexpr std::string_view kBeforeFile = "  File \"";
  constexpr std::string_view kBeforeLine = "\", line ";
  constexpr std::string_view kBeforeFunction = " in ";
  if (!text.starts_with(kBeforeFile)) return std::nullopt;
  text.remove_prefix(kBeforeFile.size());
  const std::size_t file_end = text.rfind(kBeforeLine);
  if (file_end == std::string_view::npos) return std::nullopt;
  const std::string_view rest = text.substr(file_end + kBeforeLine.size());
  const std::size_t line_end = rest.find(kBeforeFunction);
  if (line_end == std::string_view::npos) return std::nullopt;
  return Frame{text.substr(0, file_end), rest.substr(0, line_end), rest.substr(line_end + kBeforeFunction.size())};
}

void shorten_path(Frame& frame, std::string_view directory) {
  constexpr std::string_view kPackages = "-packages/";
  constexpr std::string_view kStandardLibrary = "/python3.";
  std::string_view& file = frame.file;
  if (const std::size_t at = file.rfind(kPackages); at != std::string_view::npos) {
    file.remove_prefix(at + kPackages.size());
    frame.origin = file.starts_with("torch/") ? Origin::pytorch : Origin::package;
  } else if (const std::size_t in = file.rfind(kStandardLibrary); in != std::string_view::npos) {
    file.remove_prefix(std::min(file.find('/', in + 1) + 1, file.size()));
    frame.origin = Origin::standard_library;
  } else if (file.starts_with("<frozen ")) {
    frame.origin = Origin::standard_library;
  } else if (file.starts_with(directory) && file.substr(directory.size()).starts_with('/')) {
    file.remove_prefix(directory.size() + 1);
  }
}

std::string activity_of(const std::vector<Frame>& frames) {
  // A data set can call a module, and a module the compiler, so the order decides.
  constexpr std::array<std::pair<std::string_view, const char*>, 8> kActivities = {{
      {"torch/utils/data/dataloader.py", "waiting for its DataLoader"},
      {"torch/_dynamo/convert_frame.py", "compiling"},
      {"torch/_inductor/compile_fx.py", "compiling"},
      {"torch/serialization.py", "saving or loading"},
      {"torch/distributed/checkpoint/", "saving or loading"},
      {"torch/autograd/graph.py", "in the backward pass"},
      {"torch/nn/modules/module.py", "in the forward pass"},
      {"torch/optim/", "in its optimizer"},
  }};
  for (const auto& [path, activity] : kActivities) {
    const auto is_there = [wanted = path](const Frame& frame) {
      return frame.file.find(wanted) != std::string_view::npos;
    };
    if (std::ranges::any_of(frames, is_there)) return activity;
  }
  return "";
}

}  // namespace

PythonStack parse_python_stack(std::string_view text, std::string_view directory) {
  std::vector<Frame> frames;
  for (const std::string_view line : split(text, '\n')) {
    if (line.ends_with("(most recent call first):")) frames.clear();
    std::optional<Frame> frame = parse_frame(line);
    if (!frame || frame->file.find(HookFiles::kArchiveName) != std::string_view::npos) continue;
    shorten_path(*frame, directory);
    frames.push_back(*frame);
  }
  if (frames.empty()) return {};

  const Frame& own = *std::ranges::min_element(frames, {}, &Frame::origin);
  PythonStack stack{.activity = activity_of(frames),
                    .location = printable(fmt::format("{}:{} in {}", own.file, own.line, own.function), 500)};
  const auto is_library = [&](std::size_t index) { return index < frames.size() && frames[index].origin > own.origin; };
  for (std::size_t i = 0; i < frames.size(); ++i) {
    if (i == 0 || !is_library(i - 1) || !is_library(i) || !is_library(i + 1)) {
      stack.frames.push_back(fmt::format("{} ({}:{})", frames[i].function, frames[i].file, frames[i].line));
    } else if (stack.frames.back() != "...") {
      stack.frames.emplace_back("...");
    }
  }
  return stack;
}

}  // namespace hvdrun
