#include "launcher/hosts/text_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <system_error>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/usage_error.hpp"

namespace hvdrun {
namespace {

struct WideEncoding {
  std::size_t unit_bytes;
  bool big_endian;
};

char32_t code_unit(std::string_view bytes, std::size_t index, WideEncoding encoding) {
  char32_t unit = 0;
  for (std::size_t i = 0; i < encoding.unit_bytes; ++i) {
    const std::size_t offset = encoding.big_endian ? i : encoding.unit_bytes - 1 - i;
    unit = unit << 8 | static_cast<unsigned char>(bytes[index * encoding.unit_bytes + offset]);
  }
  return unit;
}

/// Recognised by a byte-order mark or, since these files begin with ASCII, by the zeros in the first character.
std::optional<WideEncoding> wide_encoding(std::string_view bytes) {
  for (const WideEncoding encoding : {WideEncoding{4, false}, {4, true}, {2, false}, {2, true}}) {
    if (bytes.size() < encoding.unit_bytes) continue;
    const char32_t first = code_unit(bytes, 0, encoding);
    if (first == 0xfeff || (first > 0 && first < 0x80)) return encoding;
  }
  return std::nullopt;
}

void append_utf8(std::string& text, char32_t point) {
  const int trailing = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  constexpr std::array<unsigned, 4> kLeadBits = {0, 0xc0, 0xe0, 0xf0};
  text += static_cast<char>(kLeadBits.at(trailing) | point >> (6 * trailing));
  for (int i = trailing - 1; i >= 0; --i) text += static_cast<char>(0x80 | (point >> (6 * i) & 0x3f));
}

std::string to_utf8(std::string_view bytes, WideEncoding encoding) {
  std::string text;
  const std::size_t units = bytes.size() / encoding.unit_bytes;
  for (std::size_t i = 0; i < units; ++i) {
    char32_t point = code_unit(bytes, i, encoding);
    if (point >= 0xd800 && point < 0xdc00 && i + 1 < units) {
      const char32_t low = code_unit(bytes, i + 1, encoding);
      if (low >= 0xdc00 && low < 0xe000) {
        point = 0x10000 + ((point - 0xd800) << 10) + (low - 0xdc00);
        ++i;
      }
    }
    append_utf8(text, point);
  }
  return text;
}

struct Substitution {
  std::string_view from;
  std::string_view to;
};

constexpr std::array<Substitution, 8> kSubstitutions = {{
    {"\r\r\n", "\n"},  // CRLF converted twice
    {"\r\n", "\n"},
    {"\r", "\n"},
    {"\x1a", ""},           // the DOS end-of-file mark
    {"\xef\xbb\xbf", ""},   // byte-order mark, also where files were joined
    {"\xe2\x80\x8b", ""},   // zero-width space
    {"\xc2\xa0", " "},      // no-break space
    {"\xe2\x80\xaf", " "},  // narrow no-break space
}};

}  // namespace

std::string normalise_text(std::string_view bytes) {
  std::string converted;
  if (const auto encoding = wide_encoding(bytes)) {
    converted = to_utf8(bytes, *encoding);
    bytes = converted;
  }
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const auto* special = std::find_if(bytes.begin(), bytes.end(),
                                       [](unsigned char byte) { return byte == '\r' || byte == 0x1a || byte >= 0x80; });
    text.append(bytes.begin(), special);
    bytes.remove_prefix(special - bytes.begin());
    const auto* match = std::find_if(kSubstitutions.begin(), kSubstitutions.end(),
                                     [&](const Substitution& candidate) { return bytes.starts_with(candidate.from); });
    const Substitution step =
        match != kSubstitutions.end() ? *match : Substitution{bytes.substr(0, 1), bytes.substr(0, 1)};
    text += step.to;
    bytes.remove_prefix(step.from.size());
  }
  return text;
}

std::string read_text_file(const std::string& path, std::string_view what, std::size_t limit) {
  try {
    return normalise_text(read_file(path, limit));
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::file_too_large) {
      throw UsageError(fmt::format("the {} {} is larger than the limit of {} MiB. Is it the right file?", what,
                                   quote(path), limit >> 20));
    }
    throw UsageError(fmt::format("cannot read the {} {}: {}", what, quote(path), error.code().message()));
  }
}

}  // namespace hvdrun
