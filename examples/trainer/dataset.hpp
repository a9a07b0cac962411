#pragma once

#include <Eigen/Core>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

struct Batch {
  Eigen::MatrixXf inputs;  ///< One column for each sample.
  std::vector<int> labels;
};

/// Grey images, with a class for each.
struct Samples {
  int pixels_per_image = 0;
  std::vector<std::uint8_t> pixels;
  std::vector<std::uint8_t> labels;

  int size() const { return static_cast<int>(labels.size()); }
  void keep_first(std::size_t count);
  Batch batch(std::span<const int> indices) const;
};

struct Dataset {
  std::string origin;
  Samples train;
  Samples test;

  int classes() const;
};

/// From `directory`; if that is empty, Debian's Fashion-MNIST, or where that is absent, generated data.
Dataset load_dataset(const std::string& directory);
