#include "dataset.hpp"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>
#include <random>
#include <stdexcept>

namespace {

constexpr const char* kFashionMnist = "/usr/share/datasets/fashion-mnist";

struct IdxArray {
  std::size_t rows = 0;
  std::vector<std::uint8_t> values;
};

/// An IDX file of bytes: 0, 0, 8, the number of dimensions, each dimension as a big-endian word, then the values.
/// zlib reads a plain file as it is.
IdxArray read_idx(std::string path, std::size_t dimensions) {
  if (!std::filesystem::exists(path)) path += ".gz";
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) throw std::runtime_error("cannot open " + path + ", with or without .gz");
  std::vector<std::uint8_t> bytes;
  std::array<std::uint8_t, 1 << 16> block{};
  int count = 0;
  while ((count = gzread(file.get(), block.data(), block.size())) > 0) {
    bytes.insert(bytes.end(), block.begin(), block.begin() + count);
  }
  const auto word = [&](std::size_t index) {
    std::size_t value = 0;
    for (std::size_t i = 4 * index; i < 4 * index + 4; ++i) value = value << 8 | bytes[i];
    return value;
  };
  const std::size_t header = 4 * (dimensions + 1);
  if (bytes.size() < header || word(0) != 0x800 + dimensions) {
    throw std::runtime_error(path + " is not an IDX file of bytes in " + std::to_string(dimensions) + " dimensions");
  }
  double expected = 1;
  for (std::size_t i = 1; i <= dimensions; ++i) expected *= static_cast<double>(word(i));
  if (count < 0 || expected == 0 || expected != static_cast<double>(bytes.size() - header)) {
    throw std::runtime_error(path + " is empty, cut short or damaged");
  }
  const std::size_t rows = word(1);
  bytes.erase(bytes.begin(), bytes.begin() + static_cast<std::ptrdiff_t>(header));
  return {rows, std::move(bytes)};
}

Samples read_samples(const std::string& stem) {
  IdxArray images = read_idx(stem + "-images-idx3-ubyte", 3);
  IdxArray labels = read_idx(stem + "-labels-idx1-ubyte", 1);
  if (images.rows != labels.rows) throw std::runtime_error(stem + "-*: the numbers of images and labels differ");
  return {static_cast<int>(images.values.size() / images.rows), std::move(images.values), std::move(labels.values)};
}

/// Each class is a faint pattern under noise. The seed is fixed, so every rank makes the same data.
Dataset generate_dataset() {
  constexpr int kPixels = 28 * 28;
  constexpr int kClasses = 10;
  std::minstd_rand random(1);
  std::vector<std::array<std::uint8_t, kPixels>> patterns(kClasses);
  for (auto& pattern : patterns) std::generate(pattern.begin(), pattern.end(), [&] { return random() % 32; });
  const auto generate = [&](int count) {
    Samples samples{kPixels, {}, {}};
    for (int i = 0; i < count; ++i) {
      for (const std::uint8_t shade : patterns[i % kClasses]) samples.pixels.push_back(shade + random() % 160);
      samples.labels.push_back(i % kClasses);
    }
    return samples;
  };
  return {"generated data, because the package dataset-fashion-mnist is not installed", generate(20000),
          generate(2000)};
}

}  // namespace

void Samples::keep_first(std::size_t count) {
  labels.resize(std::min(count, labels.size()));
  pixels.resize(labels.size() * pixels_per_image);
}

Batch Samples::batch(std::span<const int> indices) const {
  using Image = Eigen::Map<const Eigen::VectorX<std::uint8_t>>;
  Batch batch{Eigen::MatrixXf(pixels_per_image, indices.size()), {}};
  for (const int index : indices) {
    const Image image(&pixels[static_cast<std::size_t>(index) * pixels_per_image], pixels_per_image);
    batch.inputs.col(std::ssize(batch.labels)) = image.cast<float>().array() / 255 - 0.3F;
    batch.labels.push_back(labels[index]);
  }
  return batch;
}

int Dataset::classes() const { return *std::max_element(train.labels.begin(), train.labels.end()) + 1; }

Dataset load_dataset(const std::string& directory) {
  if (directory.empty() && !std::filesystem::exists(std::string(kFashionMnist) + "/train-images-idx3-ubyte.gz")) {
    return generate_dataset();
  }
  const std::string path = directory.empty() ? kFashionMnist : directory;
  Dataset data{directory.empty() ? "Fashion-MNIST" : directory, read_samples(path + "/train"),
               read_samples(path + "/t10k")};
  if (data.train.pixels_per_image != data.test.pixels_per_image) {
    throw std::runtime_error("the training and test images in " + path + " differ in size");
  }
  return data;
}
