#include "launcher/checkpoints/manifest.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "launcher/checkpoints/part_file.hpp"

namespace hvdrun {
namespace {

using Json = nlohmann::json;

constexpr std::uint64_t kMaxCommits = std::uint64_t{1} << 39;
constexpr int kMaxDepth = 8;

std::uint64_t count_in(const Json& object, const char* key, std::uint64_t most) {
  const Json& value = object.at(key);
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() > most)
    throw DamagedCheckpoint(fmt::format("its manifest has a bad '{}'", key));
  return value.get<std::uint64_t>();
}

bool limit_depth(int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
  if (depth > kMaxDepth) throw DamagedCheckpoint("its manifest is nested too deeply");
  return true;
}

}  // namespace

std::string to_text(const Manifest& manifest) {
  Json parts = Json::array();
  for (std::size_t index = 0; index < manifest.checksums.size(); ++index)
    parts.push_back({{"bytes", manifest.commit.parts[index].bytes}, {"crc32", manifest.checksums[index]}});
  Json document = {{"version", Manifest::kVersion}, {"commit", manifest.commit.stamp.commits - 1}, {"parts", parts}};
  document["crc32"] = checksum_of(document.dump());
  return document.dump() + "\n";
}

Manifest parse_manifest(std::string_view text) try {
  Json document = Json::parse(text, limit_depth);
  const std::uint64_t checksum = count_in(document, "crc32", UINT32_MAX);
  document.erase("crc32");
  if (checksum_of(document.dump()) != checksum) throw DamagedCheckpoint("its manifest has the wrong checksum");
  if (const std::uint64_t version = count_in(document, "version", INT32_MAX); version != Manifest::kVersion) {
    throw std::runtime_error(
        fmt::format("it has format {}, and this hvdrun reads format {}; upgrade hvdrun", version, Manifest::kVersion));
  }
  const Json& parts = document.at("parts");
  if (!parts.is_array() || parts.empty()) throw DamagedCheckpoint("its manifest lists no parts");
  Manifest manifest{{.stamp = {protocol::Stamp::kInCheckpoint, count_in(document, "commit", kMaxCommits) + 1},
                     .ranks = static_cast<int>(parts.size() - 1)}};
  for (const Json& part : parts) {
    const int rank = static_cast<int>(manifest.checksums.size()) + protocol::kSharedPart;
    manifest.commit.parts.push_back({rank, count_in(part, "bytes", INT64_MAX)});
    manifest.checksums.push_back(static_cast<std::uint32_t>(count_in(part, "crc32", UINT32_MAX)));
  }
  return manifest;
} catch (const Json::exception&) {
  throw DamagedCheckpoint("its manifest is not the JSON that hvdrun wrote");
}

}  // namespace hvdrun
