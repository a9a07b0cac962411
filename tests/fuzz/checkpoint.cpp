// A checkpoint's files.
#include <filesystem>
#include <nlohmann/json.hpp>

#include "common/files.hpp"
#include "launcher/checkpoints/checkpoint_directory.hpp"
#include "launcher/checkpoints/part_file.hpp"
#include "launcher/os/private_directory.hpp"
#include "tests/fuzz/targets.hpp"

namespace hvdrun::fuzz {
namespace {

/// So that the input gets past the checksum.
std::string with_right_checksum(std::string_view text) {
  constexpr int kMaxDepth = 50;
  if (std::ranges::count(text, '[') + std::ranges::count(text, '{') > kMaxDepth) return std::string(text);
  auto document = nlohmann::json::parse(text, nullptr, false);
  if (!document.is_object() || document.contains("crc32")) return std::string(text);
  document["crc32"] = checksum_of(document.dump());
  return document.dump();
}

}  // namespace

/// A line with the manifest, and then the shared part.
void checkpoint(std::string_view bytes) {
  const std::string_view first_line = bytes.substr(0, bytes.find('\n'));
  const std::string_view part = bytes.substr(std::min(first_line.size() + 1, bytes.size()));
  const PrivateDirectory directory(temporary_parents());
  const std::string path = directory.path() + "/hvd-checkpoint-1";
  std::filesystem::create_directory(path);
  require(replace_file(path + "/manifest.json", with_right_checksum(first_line)) == 0 &&
              replace_file(path + "/shared", part) == 0,
          "the input cannot be stored");
  try {
    const std::optional<Checkpoint> whole = CheckpointDirectory(directory.path()).newest_whole([](const auto&) {});
    require(whole.has_value(), "a checkpoint is passed over in silence");
    const Manifest& manifest = whole.value().manifest;
    require(manifest.commit.is_complete() && manifest.commit.ranks == 0, "parts that are not there are taken as whole");
    require(manifest.commit.parts[0].bytes == part.size() && manifest.checksums[0] == checksum_of(part),
            "a changed part is taken as whole");
    require(to_text(parse_manifest(to_text(manifest))) == to_text(manifest), "a manifest changes when it is written");
  } catch (const std::runtime_error&) {
    require(std::filesystem::exists(path + "/shared"), "the only checkpoint has been moved");
  }
}

}  // namespace hvdrun::fuzz
