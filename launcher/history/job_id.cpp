#include "launcher/history/job_id.hpp"

#include <random>

namespace hvdrun {
namespace {

/// No vowels, which would spell words, and no characters that look alike.
constexpr std::string_view kIdAlphabet = "bcdfghjkmnpqrstvwxz23456789";
constexpr std::size_t kIdLetters = kIdAlphabet.find('2');
constexpr std::size_t kIdLength = 10;

}  // namespace

std::string new_job_id() {
  std::random_device entropy;
  std::string id(1, kIdAlphabet[entropy() % kIdLetters]);
  while (id.size() < kIdLength) id += kIdAlphabet[entropy() % kIdAlphabet.size()];
  return id;
}

bool is_job_id(std::string_view text) {
  return text.size() == kIdLength && text.find_first_not_of(kIdAlphabet) == std::string_view::npos &&
         kIdAlphabet.find(text.front()) < kIdLetters;
}

}  // namespace hvdrun
