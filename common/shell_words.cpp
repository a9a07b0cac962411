#include "common/shell_words.hpp"

#include <utility>

#include "common/text.hpp"

namespace hvd::common {

bool is_plain_word(std::string_view text) { return is_word_of(text, "_-.,:/@+"); }

std::string shell_word(std::string_view text) {
  if (is_plain_word(text)) return std::string(text);
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return word + "'";
}

std::string shell_line(std::vector<std::string> words) {
  for (std::string& word : words) word = shell_word(word);
  return join(words, " ");
}

std::optional<std::vector<std::string>> split_shell_words(std::string_view text) {
  std::vector<std::string> words;
  bool in_word = false;
  char open_quote = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (open_quote == 0 && std::isspace(static_cast<unsigned char>(letter)) != 0) {
      in_word = false;
      continue;
    }
    if (!in_word && letter == '#') break;
    if (!in_word) {
      in_word = true;
      words.emplace_back();
    }
    if (letter == '\\' && open_quote != '\'' && i + 1 < text.size()) {
      words.back() += text[++i];
    } else if (open_quote == 0 ? letter == '"' || letter == '\'' : letter == open_quote) {
      open_quote = open_quote == 0 ? letter : '\0';
    } else {
      words.back() += letter;
    }
  }
  if (open_quote != 0) return std::nullopt;
  return words;
}

}  // namespace hvd::common
