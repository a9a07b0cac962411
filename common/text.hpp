#pragma once

#include <charconv>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace hvd::common {

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);
std::string upper_case(std::string_view text);
/// Not empty, and only ASCII letters, digits and the given punctuation.
bool is_word_of(std::string_view text, std::string_view punctuation);

bool contains_any(std::string_view text, std::initializer_list<std::string_view> phrases);
/// Appends `more`, and keeps only the last `limit` bytes.
void append_keeping_last(std::string& text, std::string_view more, std::size_t limit);
/// What follows the last line feed.
std::string last_line(std::string_view text);

/// Keeps empty pieces. An empty text has no piece.
std::vector<std::string_view> split(std::string_view text, char separator);
std::vector<std::string_view> split_words(std::string_view text);
std::string join(std::span<const std::string> pieces, std::string_view separator);

/// The number that the whole text spells, if there is one and it fits.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc{} || stop != end) return std::nullopt;
  return value;
}

/// Users' text made safe for a message: control characters escaped, and cut after `limit` bytes.
std::string printable(std::string_view text, std::size_t limit = 200);
/// With U+FFFD for each byte that is no part of a valid UTF-8 character.
std::string valid_utf8(std::string_view text);
/// printable(), in single quotes.
std::string quote(std::string_view text);

/// "1 rank", "2 ranks".
std::string counted(std::size_t count, std::string_view noun);
/// Ascending numbers as "0-3,7".
std::string number_ranges(std::span<const int> numbers);
/// "SIGKILL".
std::string signal_name(int number);

/// Rows in aligned columns, a line each.
std::string table(const std::vector<std::vector<std::string>>& rows);

/// " Did you mean X?" for the candidate that `word` most likely misspells, or nothing.
std::string suggestion(std::string_view word, std::span<const std::string> candidates);

}  // namespace hvd::common
