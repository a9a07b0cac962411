#include "model.hpp"

#include <cmath>
#include <random>

namespace {

constexpr int kHiddenUnits = 128;
constexpr float kMomentum = 0.9F;

Parameter zeros(std::string name, int rows, int columns) {
  const Eigen::MatrixXf zero = Eigen::MatrixXf::Zero(rows, columns);
  return {std::move(name), zero, zero, zero};
}

}  // namespace

Model::Model(int inputs, int classes, unsigned seed)
    : parameters_{zeros("fc1.weight", kHiddenUnits, inputs), zeros("fc1.bias", kHiddenUnits, 1),
                  zeros("fc2.weight", classes, kHiddenUnits), zeros("fc2.bias", classes, 1)} {
  std::mt19937 random(seed);
  auto& [weight1, bias1, weight2, bias2] = parameters_;
  for (Eigen::MatrixXf* weights : {&weight1.value, &weight2.value}) {
    std::normal_distribution<float> normal(0, std::sqrt(2.0F / static_cast<float>(weights->cols())));
    for (float& weight : elements(*weights)) weight = normal(random);
  }
}

Model::Activations Model::forward(const Batch& batch) const {
  const auto& [weight1, bias1, weight2, bias2] = parameters_;
  Activations result;
  result.hidden = ((weight1.value * batch.inputs).colwise() + bias1.value.col(0)).cwiseMax(0);
  result.scores = (weight2.value * result.hidden).colwise() + bias2.value.col(0);
  return result;
}

float Model::backward(const Batch& batch, float scale, const std::function<void(Parameter&)>& finished) {
  auto& [weight1, bias1, weight2, bias2] = parameters_;
  auto [hidden, error] = forward(batch);
  float loss = 0;
  for (int sample = 0; sample < error.cols(); ++sample) {
    auto scores = error.col(sample).array();
    scores -= scores.maxCoeff();
    const float log_total = std::log(scores.exp().sum());
    loss += log_total - scores(batch.labels[sample]);
    scores = (scores - log_total).exp() * scale;
    scores(batch.labels[sample]) -= scale;
  }
  const auto layer_gradients = [&](Parameter& weight, Parameter& bias, const Eigen::MatrixXf& delta,
                                   const Eigen::MatrixXf& input) {
    bias.gradient = delta.rowwise().sum();
    finished(bias);
    weight.gradient.noalias() = delta * input.transpose();
    finished(weight);
  };
  layer_gradients(weight2, bias2, error, hidden);
  const Eigen::MatrixXf hidden_error = (hidden.array() > 0).select(weight2.value.transpose() * error, 0);
  layer_gradients(weight1, bias1, hidden_error, batch.inputs);
  return loss;
}

void Model::update(float learning_rate) {
  for (Parameter& parameter : parameters_) {
    parameter.velocity = kMomentum * parameter.velocity + parameter.gradient;
    parameter.value -= learning_rate * parameter.velocity;
  }
}

int Model::count_correct(const Batch& batch) const {
  const Eigen::MatrixXf scores = forward(batch).scores;
  int correct = 0;
  for (int sample = 0; sample < scores.cols(); ++sample) {
    int guess = 0;
    scores.col(sample).maxCoeff(&guess);
    if (guess == batch.labels[sample]) ++correct;
  }
  return correct;
}
