// The operators of a network. A matrix has a column for each sample; an image's channels vary fastest, then its
// columns.
#pragma once

#include <Eigen/Core>
#include <memory>
#include <random>
#include <span>
#include <string>
#include <vector>

struct Parameter {
  std::string name;
  Eigen::MatrixXf value;
  Eigen::MatrixXf gradient;
  Eigen::MatrixXf velocity;
};

inline std::span<float> elements(Eigen::MatrixXf& matrix) {
  return {matrix.data(), static_cast<std::size_t>(matrix.size())};
}

class Layer {
 public:
  explicit Layer(std::string own_name) : name(std::move(own_name)) {}
  virtual ~Layer() = default;
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;

  virtual Eigen::MatrixXf forward(const Eigen::MatrixXf& input) const = 0;
  /// Sets the parameters' gradients from the output's, and returns the input's if it is wanted.
  virtual Eigen::MatrixXf backward(const Eigen::MatrixXf& input, const Eigen::MatrixXf& error, bool wants_result) = 0;

  std::string name;
  std::vector<Parameter> parameters;  ///< None, or the weights and the bias.
};

/// A square image.
struct Shape {
  int side = 0;
  int channels = 0;

  int size() const { return side * side * channels; }
};

std::unique_ptr<Layer> make_dense(std::string name, int inputs, int outputs, std::mt19937& random);
std::unique_ptr<Layer> make_relu(std::string name);
/// These two change `shape` from their input's to their output's. Neither pads.
std::unique_ptr<Layer> make_convolution(std::string name, Shape& shape, int kernel, int channels, std::mt19937& random);
std::unique_ptr<Layer> make_max_pool(std::string name, Shape& shape);
