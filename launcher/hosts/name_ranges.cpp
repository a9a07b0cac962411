#include "launcher/hosts/name_ranges.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>

#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kMaxNameBytes = 253;

struct NumberRange {
  std::uint64_t first;
  std::uint64_t last;
  std::size_t width;
};

/// Literal text, then the numbers of one pair of brackets.
struct RangeGroup {
  std::string_view literal;
  std::vector<NumberRange> ranges;
};

NumberRange parse_range(std::string_view text) {
  const std::size_t dash = text.find('-');
  const std::string_view low = trim(text.substr(0, dash));
  const auto first = parse_number<std::uint64_t>(low);
  const auto last = dash == std::string_view::npos ? first : parse_number<std::uint64_t>(trim(text.substr(dash + 1)));
  if (!first || !last) throw UsageError(fmt::format("{} is not a number or a range such as 08-10", quote(text)));
  if (*first > *last) throw UsageError(fmt::format("the range {} runs backwards", quote(text)));
  return {*first, *last, low.size()};
}

}  // namespace

std::vector<std::string> expand_name_ranges(std::string_view pattern, std::size_t limit) {
  std::vector<RangeGroup> groups;
  double count = 1;  // An integer could overflow.
  std::size_t longest = 0;
  for (std::size_t open = pattern.find('['); open != std::string_view::npos; open = pattern.find('[')) {
    const std::size_t close = pattern.find(']', open);
    if (close == std::string_view::npos) throw UsageError("a '[' is not closed");
    if (close == open + 1) throw UsageError("the brackets are empty");
    RangeGroup& group = groups.emplace_back(RangeGroup{pattern.substr(0, open), {}});
    double numbers = 0;
    std::size_t digits = 0;
    for (const std::string_view text : split(pattern.substr(open + 1, close - open - 1), ',')) {
      const NumberRange& range = group.ranges.emplace_back(parse_range(text));
      numbers += static_cast<double>(range.last - range.first) + 1;
      digits = std::max({digits, range.width, std::to_string(range.last).size()});
    }
    count *= numbers;
    longest += open + digits;
    pattern.remove_prefix(close + 1);
  }
  if (longest + pattern.size() > kMaxNameBytes) {
    throw UsageError(fmt::format("a host name has at most {} characters", kMaxNameBytes));
  }
  if (count > static_cast<double>(limit)) {
    throw UsageError(fmt::format("the range stands for more than the limit of {} hosts", limit));
  }

  std::vector<std::string> names = {""};
  for (const RangeGroup& group : groups) {
    std::vector<std::string> longer;
    for (const std::string& start : names) {
      for (const NumberRange& range : group.ranges) {
        for (std::uint64_t step = 0; step <= range.last - range.first; ++step) {
          longer.push_back(fmt::format("{}{}{:0{}}", start, group.literal, range.first + step, range.width));
        }
      }
    }
    names = std::move(longer);
  }
  for (std::string& name : names) name += pattern;
  return names;
}

}  // namespace hvdrun
