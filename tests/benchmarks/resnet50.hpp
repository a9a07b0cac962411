#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

/// The element counts of ResNet-50's 161 gradients, in the order of the backward pass.
inline std::vector<std::size_t> resnet50_gradients() {
  std::vector<std::size_t> counts;
  const auto convolution_and_norm = [&](std::size_t inputs, std::size_t outputs, std::size_t kernel) {
    for (const std::size_t count : {inputs * outputs * kernel * kernel, outputs, outputs}) counts.push_back(count);
  };
  convolution_and_norm(3, 64, 7);
  std::size_t channels = 64;
  std::size_t width = 64;
  for (const int blocks : {3, 4, 6, 3}) {
    for (int block = 0; block < blocks; ++block) {
      convolution_and_norm(channels, width, 1);
      convolution_and_norm(width, width, 3);
      convolution_and_norm(width, 4 * width, 1);
      if (block == 0) convolution_and_norm(channels, 4 * width, 1);
      channels = 4 * width;
    }
    width *= 2;
  }
  counts.insert(counts.end(), {channels * 1000, 1000});
  std::reverse(counts.begin(), counts.end());
  return counts;
}
