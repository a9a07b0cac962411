#include "model.hpp"

#include <cmath>
#include <stdexcept>

namespace {

constexpr float kMomentum = 0.9F;

using Layers = std::vector<std::unique_ptr<Layer>>;

/// Returns the number of their outputs.
int add_convolutions(Layers& layers, int pixels, std::mt19937& random) {
  Shape shape{static_cast<int>(std::lround(std::sqrt(pixels))), 1};
  if (shape.size() != pixels || shape.side < 16)
    throw std::runtime_error("mnistnet needs square images of 16 x 16 or more");
  for (const int stage : {1, 2}) {
    const std::string number = std::to_string(stage);
    layers.push_back(make_convolution("conv" + number, shape, 5, 8 * stage, random));
    layers.push_back(make_max_pool("conv" + number + ".pool", shape));
    layers.push_back(make_relu("conv" + number + ".relu"));
  }
  return shape.size();
}

/// Turns the scores into the gradient of the summed loss times `scale`.
float cross_entropy(Eigen::MatrixXf& all_scores, const std::vector<int>& labels, float scale) {
  float loss = 0;
  for (int sample = 0; sample < all_scores.cols(); ++sample) {
    auto scores = all_scores.col(sample).array();
    scores -= scores.maxCoeff();
    const float log_total = std::log(scores.exp().sum());
    loss += log_total - scores(labels[sample]);
    scores = (scores - log_total).exp() * scale;
    scores(labels[sample]) -= scale;
  }
  return loss;
}

}  // namespace

Model::Model(std::string_view kind, int inputs, int classes, unsigned seed) {
  std::mt19937 random(seed);
  const int features = kind == "mlp" ? inputs : add_convolutions(layers_, inputs, random);
  const int hidden_units = kind == "mlp" ? 128 : 48;
  layers_.push_back(make_dense("fc1", features, hidden_units, random));
  layers_.push_back(make_relu("fc1.relu"));
  layers_.push_back(make_dense("fc2", hidden_units, classes, random));
  for (const auto& layer : layers_) {
    for (Parameter& parameter : layer->parameters) parameters_.push_back(&parameter);
  }
}

float Model::backward(Batch batch, float scale, const Hooks& hooks) {
  std::vector<Eigen::MatrixXf> values;
  values.push_back(std::move(batch.inputs));
  for (const auto& layer : layers_) {
    hooks.run(layer->name + " forward", [&] { values.push_back(layer->forward(values.back())); });
  }
  Eigen::MatrixXf& error = values.back();
  float loss = 0;
  hooks.run("cross-entropy", [&] { loss = cross_entropy(error, batch.labels, scale); });
  for (std::size_t index = layers_.size(); index-- > 0;) {
    Layer& layer = *layers_[index];
    hooks.run(layer.name + " backward", [&] { error = layer.backward(values[index], error, index > 0); });
    for (Parameter& parameter : layer.parameters) hooks.finished(parameter);
  }
  return loss;
}

void Model::update(float learning_rate) {
  for (Parameter* parameter : parameters_) {
    parameter->velocity = kMomentum * parameter->velocity + parameter->gradient;
    parameter->value -= learning_rate * parameter->velocity;
  }
}

int Model::count_correct(const Batch& batch) const {
  Eigen::MatrixXf scores = batch.inputs;
  for (const auto& layer : layers_) scores = layer->forward(scores);
  int correct = 0;
  for (int sample = 0; sample < scores.cols(); ++sample) {
    int guess = 0;
    scores.col(sample).maxCoeff(&guess);
    if (guess == batch.labels[sample]) ++correct;
  }
  return correct;
}
