#include "launcher/agent/workers/error_file.hpp"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "common/files.hpp"
#include "launcher/base/namespace.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kMaxErrorFileBytes = 1 << 20;
constexpr std::size_t kTracebackBytesKept = 16 << 10;

std::string text_at(const nlohmann::json& document, const char* path) {
  const nlohmann::json::json_pointer pointer(path);
  return document.contains(pointer) && document[pointer].is_string() ? document[pointer].get<std::string>() : "";
}

}  // namespace

wire::RecordedError parse_error_file(std::string_view text) {
  const auto document = nlohmann::json::parse(text, nullptr, false);
  wire::RecordedError error{text_at(document, "/message/message") + text_at(document, "/message"),
                            text_at(document, "/message/extraInfo/py_callstack")};
  error.message.resize(std::min(error.message.size(), kTracebackBytesKept));
  if (error.traceback.size() > kTracebackBytesKept)
    error.traceback.replace(0, error.traceback.size() - kTracebackBytesKept, "...");
  return error;
}

wire::RecordedError read_error_file(const std::string& path) {
  // Also fails for anything but a regular file, which could block.
  std::error_code missing;
  if (std::filesystem::file_size(path, missing) > kMaxErrorFileBytes) return {};
  return parse_error_file(try_read_file(path).value_or(""));
}

}  // namespace hvdrun
