#pragma once

#include <Eigen/Core>
#include <array>
#include <functional>
#include <span>
#include <string>

#include "dataset.hpp"

struct Parameter {
  std::string name;
  Eigen::MatrixXf value;
  Eigen::MatrixXf gradient;
  Eigen::MatrixXf velocity;
};

inline std::span<float> elements(Eigen::MatrixXf& matrix) {
  return {matrix.data(), static_cast<std::size_t>(matrix.size())};
}

/// A network with one hidden layer of ReLUs, and softmax cross-entropy as its loss. It knows nothing of ranks.
class Model {
 public:
  Model(int inputs, int classes, unsigned seed);

  std::span<Parameter> parameters() { return parameters_; }

  /// Sets the gradients of the batch's summed loss times `scale`, and returns the summed loss.
  /// `finished` gets each parameter as soon as its gradient is ready, and may change that gradient.
  float backward(const Batch& batch, float scale, const std::function<void(Parameter&)>& finished);
  /// One step of SGD with momentum.
  void update(float learning_rate);
  int count_correct(const Batch& batch) const;

 private:
  struct Activations {
    Eigen::MatrixXf hidden;
    Eigen::MatrixXf scores;
  };
  Activations forward(const Batch& batch) const;

  std::array<Parameter, 4> parameters_;
};
