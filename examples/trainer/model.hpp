#pragma once

#include <functional>
#include <string_view>

#include "dataset.hpp"
#include "layers.hpp"

/// A classifier, with softmax cross-entropy as its loss. It knows nothing of ranks.
class Model {
 public:
  struct Hooks {
    /// Is to call `work`, which is one operator.
    std::function<void(const std::string& name, const std::function<void()>& work)> run;
    /// Gets each parameter as soon as its gradient is ready, and may change that gradient.
    std::function<void(Parameter&)> finished;
  };

  /// "mlp" has one hidden layer, and "mnistnet" two convolutions before it.
  Model(std::string_view kind, int inputs, int classes, unsigned seed);

  const std::vector<Parameter*>& parameters() { return parameters_; }

  /// Sets the gradients of the batch's summed loss times `scale`, and returns the summed loss.
  float backward(Batch batch, float scale, const Hooks& hooks);
  /// One step of SGD with momentum.
  void update(float learning_rate);
  int count_correct(const Batch& batch) const;

 private:
  std::vector<std::unique_ptr<Layer>> layers_;
  std::vector<Parameter*> parameters_;
};
