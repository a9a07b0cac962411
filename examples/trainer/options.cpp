#include "options.hpp"

#include <cmath>
#include <cxxopts.hpp>
#include <iostream>
#include <vector>

std::optional<Options> parse_options(int argc, char** argv) {
  Options options;
  cxxopts::Options parser("train", "Trains a small network with data-parallel SGD.");
  auto add = parser.add_options();
  add("b,batch-size", "Samples in one step, of all ranks together",
      cxxopts::value(options.batch_size)->default_value("256"));
  add("learning-rate", "(also -lr) At the first step; it falls to zero",
      cxxopts::value(options.learning_rate)->default_value("0.1"));
  add("e,epochs", "Passes over the training set", cxxopts::value(options.epochs)->default_value("3"));
  add("data", "A folder with MNIST's four IDX files, gzipped or not", cxxopts::value(options.data_folder), "DIR");
  add("save", "Write the final weights there, as raw floats", cxxopts::value(options.weights_file), "FILE");
  add("h,help", "Print this help");

  // cxxopts would read -lr as -l -r.
  std::vector<std::string> words(argv, argv + argc);
  std::vector<const char*> arguments;
  for (std::string& word : words) {
    if (word == "-lr" || word.starts_with("-lr=")) word.replace(0, 3, "--learning-rate");
    arguments.push_back(word.c_str());
  }
  const cxxopts::ParseResult result = parser.parse(argc, arguments.data());
  if (result.count("help") > 0) {
    std::cout << parser.help();
    return std::nullopt;
  }
  if (!result.unmatched().empty()) throw std::invalid_argument("unexpected argument " + result.unmatched().front());
  if (options.batch_size < 1 || options.epochs < 1 || !std::isfinite(options.learning_rate) ||
      options.learning_rate <= 0) {
    throw std::invalid_argument("-b, -e and -lr must be greater than 0");
  }
  return options;
}
