#include "layers.hpp"

#include <cmath>
#include <utility>

namespace {

using Eigen::Index;
using Eigen::MatrixXf;

class WeightedLayer : public Layer {
 protected:
  WeightedLayer(std::string own_name, int inputs, int outputs, std::mt19937& random) : Layer(std::move(own_name)) {
    for (const auto& [suffix, columns] : {std::pair(".weight", inputs), std::pair(".bias", 1)}) {
      const MatrixXf zero = MatrixXf::Zero(outputs, columns);
      parameters.push_back({name + suffix, zero, zero, zero});
    }
    std::normal_distribution<float> normal(0, std::sqrt(2.0F / static_cast<float>(inputs)));
    for (float& weight : elements(parameters[0].value)) weight = normal(random);
  }

  MatrixXf apply(const MatrixXf& input) const {
    MatrixXf output = parameters[1].value.replicate(1, input.cols());
    output.noalias() += parameters[0].value * input;
    return output;
  }
  void clear_gradients() {
    for (Parameter& parameter : parameters) parameter.gradient.setZero();
  }
  void add_gradients(const MatrixXf& input, const MatrixXf& error) {
    parameters[0].gradient.noalias() += error * input.transpose();
    parameters[1].gradient += error.rowwise().sum();
  }
  MatrixXf error_of_input(const MatrixXf& error) const { return parameters[0].value.transpose() * error; }
};

class Dense : public WeightedLayer {
 public:
  Dense(std::string own_name, int inputs, int outputs, std::mt19937& random)
      : WeightedLayer(std::move(own_name), inputs, outputs, random) {}

  MatrixXf forward(const MatrixXf& input) const override { return apply(input); }
  MatrixXf backward(const MatrixXf& input, const MatrixXf& error, bool wants_result) override {
    clear_gradients();
    add_gradients(input, error);
    return wants_result ? error_of_input(error) : MatrixXf();
  }
};

/// A dense layer on each patch of an image.
class Convolution : public WeightedLayer {
 public:
  Convolution(std::string own_name, Shape from, Shape to, std::mt19937& random)
      : WeightedLayer(std::move(own_name), Shape{from.side - to.side + 1, from.channels}.size(), to.channels, random),
        from_(from),
        to_(to) {}

  MatrixXf forward(const MatrixXf& input) const override {
    MatrixXf output(to_.size(), input.cols());
    for (Index sample = 0; sample < input.cols(); ++sample) {
      output.col(sample) = apply(patches_of(input, sample)).reshaped();
    }
    return output;
  }

  MatrixXf backward(const MatrixXf& input, const MatrixXf& error, bool wants_result) override {
    clear_gradients();
    MatrixXf result = MatrixXf::Zero(wants_result ? input.rows() : 0, input.cols());
    for (Index sample = 0; sample < input.cols(); ++sample) {
      const MatrixXf by_patch = Eigen::Map<const MatrixXf>(error.col(sample).data(), to_.channels, patch_count());
      add_gradients(patches_of(input, sample), by_patch);
      if (!wants_result) continue;
      const MatrixXf patches = error_of_input(by_patch);
      for_each_run([&](Index patch, Index in_patch, Index in_image, Index length) {
        result.col(sample).segment(in_image, length) += patches.col(patch).segment(in_patch, length);
      });
    }
    return result;
  }

 private:
  Index patch_count() const { return Index{to_.side} * to_.side; }

  /// Each row of a patch is one run of the image's values.
  template <class Visitor>
  void for_each_run(Visitor visit) const {
    const Index kernel = from_.side - to_.side + 1;
    const Index length = kernel * from_.channels;
    for (Index y = 0; y < to_.side; ++y) {
      for (Index x = 0; x < to_.side; ++x) {
        for (Index row = 0; row < kernel; ++row) {
          visit(y * to_.side + x, row * length, ((y + row) * from_.side + x) * from_.channels, length);
        }
      }
    }
  }

  MatrixXf patches_of(const MatrixXf& images, Index sample) const {
    MatrixXf patches(parameters[0].value.cols(), patch_count());
    for_each_run([&](Index patch, Index in_patch, Index in_image, Index length) {
      patches.col(patch).segment(in_patch, length) = images.col(sample).segment(in_image, length);
    });
    return patches;
  }

  Shape from_;
  Shape to_;
};

class Relu : public Layer {
 public:
  using Layer::Layer;

  MatrixXf forward(const MatrixXf& input) const override { return input.cwiseMax(0); }
  MatrixXf backward(const MatrixXf& input, const MatrixXf& error, bool /*wants_result*/) override {
    return (input.array() > 0).select(error, 0);
  }
};

/// The greatest of each 2 x 2 pixels.
class MaxPool : public Layer {
 public:
  MaxPool(std::string own_name, Shape from, Shape to) : Layer(std::move(own_name)), from_(from), to_(to) {}

  MatrixXf forward(const MatrixXf& input) const override {
    MatrixXf output(to_.size(), input.cols());
    for_each_winner(input, [&](Index sample, Index from, Index to) { output(to, sample) = input(from, sample); });
    return output;
  }
  MatrixXf backward(const MatrixXf& input, const MatrixXf& error, bool /*wants_result*/) override {
    MatrixXf result = MatrixXf::Zero(input.rows(), input.cols());
    for_each_winner(input, [&](Index sample, Index from, Index to) { result(from, sample) = error(to, sample); });
    return result;
  }

 private:
  template <class Visitor>
  void for_each_winner(const MatrixXf& input, Visitor visit) const {
    const Index right = from_.channels;
    const Index down = right * from_.side;
    for (Index sample = 0; sample < input.cols(); ++sample) {
      const auto greater = [&](Index a, Index b) { return input(b, sample) > input(a, sample) ? b : a; };
      for (Index pixel = 0; pixel < Index{to_.side} * to_.side; ++pixel) {
        const Index corner = 2 * (pixel / to_.side * down + pixel % to_.side * right);
        for (Index at = corner; at < corner + right; ++at) {
          visit(sample, greater(greater(at, at + right), greater(at + down, at + down + right)),
                pixel * right + at - corner);
        }
      }
    }
  }

  Shape from_;
  Shape to_;
};

}  // namespace

std::unique_ptr<Layer> make_dense(std::string name, int inputs, int outputs, std::mt19937& random) {
  return std::make_unique<Dense>(std::move(name), inputs, outputs, random);
}

std::unique_ptr<Layer> make_relu(std::string name) { return std::make_unique<Relu>(std::move(name)); }

std::unique_ptr<Layer> make_convolution(std::string name, Shape& shape, int kernel, int channels,
                                        std::mt19937& random) {
  const Shape from = std::exchange(shape, {shape.side - kernel + 1, channels});
  return std::make_unique<Convolution>(std::move(name), from, shape, random);
}

std::unique_ptr<Layer> make_max_pool(std::string name, Shape& shape) {
  const Shape from = std::exchange(shape, {shape.side / 2, shape.channels});
  return std::make_unique<MaxPool>(std::move(name), from, shape);
}
