#pragma once

#include <optional>
#include <string>

struct Options {
  bool debug = false;
  int batch_size = 0;  ///< Of all ranks together.
  float learning_rate = 0;
  int epochs = 0;
  bool balances = true;
  std::string model;
  bool slows_down = false;
  double slowdown_chance = 0;
  unsigned seed = 0;
  std::string data_directory;
  std::string weights_file;
};

/// Nothing if the help was printed. Throws for a bad argument.
std::optional<Options> parse_options(int argc, char** argv);
