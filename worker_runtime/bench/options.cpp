#include "worker_runtime/bench/options.hpp"

#include <fmt/core.h>

#include <algorithm>

#define CXXOPTS_NO_REGEX
#include <cxxopts.hpp>

#include "common/text.hpp"

namespace hvd::bench {
namespace {

/// "8", "64K", "4M", "2G".
std::size_t parse_bytes(std::string_view flag, const std::string& text) {
  const std::size_t unit =
      text.empty() ? std::string::npos : std::string_view("kmg").find(common::lower_case(text).back());
  const std::size_t shift = unit == std::string::npos ? 0 : 10 * (unit + 1);
  const auto number =
      common::parse_number<std::size_t>(std::string_view(text).substr(0, text.size() - (shift > 0 ? 1 : 0)));
  if (!number || *number > (std::size_t{1} << 40 >> shift)) {
    throw std::invalid_argument(
        fmt::format("{} needs a size such as 8, 64K, 4M or 2G, not {}", flag, common::quote(text)));
  }
  return *number << shift;
}

int parse_count(std::string_view flag, const std::string& text, int least) {
  const auto number = common::parse_number<int>(text);
  if (number && *number >= least) return *number;
  throw std::invalid_argument(
      fmt::format("{} needs a whole number of {} or more, not {}", flag, least, common::quote(text)));
}

std::vector<std::string> parse_names(std::string_view flag, const std::string& text,
                                     const std::vector<std::string>& known) {
  if (text == "all") return known;
  std::vector<std::string> names;
  for (const std::string_view name : common::split(text, ',')) names.emplace_back(name);
  const auto is_unknown = [&](const std::string& name) {
    return std::find(known.begin(), known.end(), name) == known.end();
  };
  if (names.empty() || std::any_of(names.begin(), names.end(), is_unknown)) {
    throw std::invalid_argument(
        fmt::format("{} needs all, or some of {}, not {}", flag, common::join(known, ","), common::quote(text)));
  }
  return names;
}

}  // namespace

BenchOptions parse_bench_options(int argc, char** argv) {
  cxxopts::Options parser("hvd-bench", "Times collectives and checks every value. Run it as: hvdrun -np 4 hvd-bench");
  const auto text = [](const char* fallback) { return cxxopts::value<std::string>()->default_value(fallback); };
  auto add = parser.add_options();
  add("c,collective",
      "allreduce, allgather, broadcast, reducescatter, alltoall, reduce, gather, scatter, sendrecv or barrier",
      text("all"), "LIST");
  add("d,datatype", "int8 to uint64, float16, bfloat16, float32, float64, or all", text("float32"), "LIST");
  add("o,op", "sum, average, min, max, product, or all", text("sum"), "LIST");
  add("b,minbytes", "The first size", text("8"), "SIZE");
  add("e,maxbytes", "No size is larger", text("2M"), "SIZE");
  add("f,stepfactor", "From one size to the next", text("8"), "N");
  add("n,iters", "Timed calls for each size", text("10"), "N");
  add("w,warmup", "Calls before those", text("2"), "N");
  add("gpu", "Use buffers on each rank's GPU");
  add("json", "Print one line of JSON in place of the table");
  add("h,help", "Print this help");
  const cxxopts::ParseResult given = parser.parse(argc, argv);
  if (given.count("help") > 0) return {.help = parser.set_width(110).help()};
  if (!given.unmatched().empty())
    throw std::invalid_argument("unexpected argument " + common::quote(given.unmatched().front()));

  const auto value = [&](const char* name) { return given[name].as<std::string>(); };
  BenchOptions options{.collectives = parse_names("-c", value("collective"),
                                                  {"allreduce", "allgather", "broadcast", "reducescatter", "alltoall",
                                                   "reduce", "gather", "scatter", "sendrecv", "barrier"}),
                       .types = parse_names("-d", value("datatype"),
                                            {"int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
                                             "float16", "bfloat16", "float32", "float64"}),
                       .ops = parse_names("-o", value("op"), {"sum", "average", "min", "max", "product"}),
                       .iterations = parse_count("-n", value("iters"), 1),
                       .warmup = parse_count("-w", value("warmup"), 0),
                       .json = given.count("json") > 0,
                       .gpu = given.count("gpu") > 0};
  const std::size_t first = parse_bytes("-b", value("minbytes"));
  const std::size_t given_last = parse_bytes("-e", value("maxbytes"));
  const std::size_t last = given.count("maxbytes") > 0 ? given_last : std::max(first, given_last);
  const auto factor = static_cast<std::size_t>(parse_count("-f", value("stepfactor"), 2));
  if (first > last) throw std::invalid_argument("-b is larger than -e");
  for (std::size_t size = first; true; size = std::max<std::size_t>(size * factor, 1)) {
    options.sizes.push_back(size);
    if (size > last / factor || size == last) break;
  }
  return options;
}

}  // namespace hvd::bench
