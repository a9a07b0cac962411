#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hvd::common {

/// Whether every shell reads the text as one literal word.
bool is_plain_word(std::string_view text);
/// The text as one literal word of a POSIX shell.
std::string shell_word(std::string_view text);
std::string shell_line(std::vector<std::string> words);

/// Splits at blanks, honouring quotes and backslashes, and expands nothing. A word that begins with a bare # begins a
/// comment. Nothing if a quote is not closed.
std::optional<std::vector<std::string>> split_shell_words(std::string_view text);

}  // namespace hvd::common
