#include "launcher/hosts/text_file.hpp"

#include <fmt/core.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <system_error>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"

namespace hvdrun {
namespace {

/// Null for UTF-8. These files begin with a byte-order mark or with ASCII, whose zero bytes show the encoding.
const char* wide_encoding(std::string_view bytes) {
  using namespace std::string_view_literals;
  if (bytes.starts_with("\0\0"sv)) return "UTF-32BE";
  if (bytes.starts_with("\xfe\xff") || bytes.starts_with('\0')) return "UTF-16BE";
  if (!bytes.starts_with("\xff\xfe") && bytes.find('\0') != 1) return nullptr;
  return bytes.substr(2, 2) == "\0\0"sv ? "UTF-32LE" : "UTF-16LE";
}

std::string to_utf8(std::string bytes, const char* encoding) {
  iconv_t converter = ::iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) throw_errno(fmt::format("cannot convert from {}", encoding));
  std::string text(2 * bytes.size(), '\0');
  char* input = bytes.data();
  char* output = text.data();
  std::size_t input_left = bytes.size();
  std::size_t output_left = text.size();
  ::iconv(converter, &input, &input_left, &output, &output_left);
  ::iconv_close(converter);
  text.resize(text.size() - output_left);
  // What is not valid stays as it is, for the parser to refuse with its line.
  return text.append(input, input_left);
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

std::string normalize_text(std::string_view bytes) {
  std::string converted;
  if (const char* encoding = wide_encoding(bytes)) {
    converted = to_utf8(std::string(bytes), encoding);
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
    return normalize_text(read_file(path, limit));
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::file_too_large) {
      throw UsageError(fmt::format("the {} {} is larger than the limit of {} MiB. Is it the right file?", what,
                                   quote(path), limit >> 20));
    }
    throw UsageError(fmt::format("cannot read the {} {}: {}", what, quote(path), error.code().message()));
  }
}

}  // namespace hvdrun
