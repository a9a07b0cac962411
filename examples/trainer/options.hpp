#pragma once

#include <optional>
#include <string>

struct Options {
  int batch_size = 0;  ///< Of all ranks together.
  float learning_rate = 0;
  int epochs = 0;
  std::string data_folder;
  std::string weights_file;
};

/// Nothing if the help was printed. Throws for a bad argument.
std::optional<Options> parse_options(int argc, char** argv);
