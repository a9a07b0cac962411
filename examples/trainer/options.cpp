#include "options.hpp"

#include <algorithm>
#include <cmath>
#include <cxxopts.hpp>
#include <iostream>
#include <map>
#include <set>
#include <vector>

namespace {

/// cxxopts would read -lr as -l -r, knows one long name for a flag, and takes a switch's value only after "=".
std::vector<std::string> normalised(const std::vector<std::string>& words) {
  const std::map<std::string, std::string> aliases = {{"-d", "--debug"},
                                                      {"-lr", "--learning-rate"},
                                                      {"--epochs", "--epoch-size"},
                                                      {"-dbs", "--dynamic-batch-size"},
                                                      {"-ft", "--fault-tolerance"},
                                                      {"-ftc", "--fault-tolerance-chance"}};
  const std::set<std::string> switches = {"--debug", "--dynamic-batch-size", "--fault-tolerance"};
  std::vector<std::string> result;
  for (const std::string& word : words) {
    const bool is_flag = word.starts_with('-');
    if (!is_flag && !result.empty() && switches.contains(result.back())) {
      result.back() += "=" + word;
      continue;
    }
    std::string name = word.substr(0, is_flag ? word.find('=') : 0);
    const std::string rest = word.substr(name.size());
    if (name.starts_with("--")) std::replace(name.begin(), name.end(), '_', '-');
    result.push_back((aliases.contains(name) ? aliases.at(name) : name) + rest);
  }
  return result;
}

bool is_on(const cxxopts::ParseResult& result, const std::string& flag) {
  const std::string given = result[flag].as<std::string>();
  std::string word = given;
  std::transform(word.begin(), word.end(), word.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (std::set<std::string>{"yes", "true", "t", "y", "1"}.contains(word)) return true;
  if (std::set<std::string>{"no", "false", "f", "n", "0"}.contains(word)) return false;
  throw std::invalid_argument("--" + flag + " needs yes/no, true/false, t/f, y/n or 1/0, not '" + given + "'");
}

/// cxxopts would take "0.1abc" for 0.1.
double number(const cxxopts::ParseResult& result, const std::string& flag) {
  const std::string given = result[flag].as<std::string>();
  char* end = nullptr;
  const double value = std::strtod(given.c_str(), &end);
  if (given.empty() || *end != '\0') throw std::invalid_argument("--" + flag + " needs a number, not '" + given + "'");
  return value;
}

void check(const Options& options) {
  if (options.batch_size < 1 || options.epochs < 1 || !std::isfinite(options.learning_rate) ||
      options.learning_rate <= 0) {
    throw std::invalid_argument("-b, -e and -lr must be greater than 0");
  }
  if (options.model != "mlp" && options.model != "mnistnet") {
    throw std::invalid_argument("-m needs mlp or mnistnet, not '" + options.model + "'");
  }
  if (std::isnan(options.slowdown_chance) || options.slowdown_chance < 0 || options.slowdown_chance > 1) {
    throw std::invalid_argument("-ftc needs a chance from 0 to 1");
  }
}

}  // namespace

std::optional<Options> parse_options(int argc, char** argv) {
  Options options;
  cxxopts::Options parser("train", "Trains a small network with data-parallel SGD. Long flags can have _ for -.");
  const auto yes_or_no = [](const char* otherwise) {
    return cxxopts::value<std::string>()->default_value(otherwise)->implicit_value("yes");
  };
  auto add = parser.add_options();
  add("d,debug", "Use only the first 2,048 training and 512 test samples", yes_or_no("no"), "BOOL");
  add("b,batch-size", "Samples in one step, of all ranks together",
      cxxopts::value(options.batch_size)->default_value("256"), "N");
  add("learning-rate", "(also -lr) At the first step; it falls to zero. By default 0.1, or 0.03 for mnistnet",
      cxxopts::value<std::string>(), "RATE");
  add("e,epoch-size", "(also --epochs) Passes over the training set",
      cxxopts::value(options.epochs)->default_value("3"), "N");
  add("dynamic-batch-size", "(also -dbs) Split each batch by the ranks' speeds", yes_or_no("yes"), "BOOL");
  add("m,model", "mlp, or mnistnet, a small convolutional network", cxxopts::value(options.model)->default_value("mlp"),
      "NAME");
  add("fault-tolerance", "(also -ft) Slow random ranks down to a third of their speed", yes_or_no("no"), "BOOL");
  add("fault-tolerance-chance", "(also -ftc) That one more rank slows down, in each epoch",
      cxxopts::value<std::string>()->default_value("0.1"), "P");
  add("seed", "Of the slow-downs", cxxopts::value(options.seed)->default_value("0"), "N");
  add("data", "A directory with MNIST's four IDX files, gzipped or not", cxxopts::value(options.data_directory), "DIR");
  add("save", "Write the final weights there, as raw floats", cxxopts::value(options.weights_file), "FILE");
  add("h,help", "Print this help");

  const std::vector<std::string> words = normalised({argv, argv + argc});
  std::vector<const char*> arguments(words.size());
  std::transform(words.begin(), words.end(), arguments.begin(), [](const std::string& word) { return word.c_str(); });
  const cxxopts::ParseResult result = parser.parse(static_cast<int>(arguments.size()), arguments.data());
  if (result.count("help") > 0) {
    std::cout << parser.help();
    return std::nullopt;
  }
  if (!result.unmatched().empty()) throw std::invalid_argument("unexpected argument " + result.unmatched().front());
  options.debug = is_on(result, "debug");
  options.balances = is_on(result, "dynamic-batch-size");
  options.slows_down = is_on(result, "fault-tolerance");
  options.slowdown_chance = number(result, "fault-tolerance-chance");
  options.learning_rate = options.model == "mlp" ? 0.1F : 0.03F;
  if (result.count("learning-rate") > 0) options.learning_rate = static_cast<float>(number(result, "learning-rate"));
  check(options);
  return options;
}
