// Data-parallel SGD. Every rank holds the whole model. Each computes the gradient of its share of a batch, and an
// allreduce adds the shares up, so the result depends neither on the shares, nor on the number of ranks or its changes.
#pragma once

#include <hvd/hvd.hpp>

#include "model.hpp"
#include "options.hpp"

class Training {
 public:
  /// All of these must outlive it.
  Training(hvd::Session& session, Model& model, const Dataset& data, const Options& options);

  /// Returns the accuracy on the test set.
  double run();

 private:
  /// With the model, all that a rank needs in order to go on.
  struct Progress {
    hvd::elastic::Sampler sampler;
    int steps = 0;
    float epoch_loss = 0;
  };

  void check_same_data();
  void train();
  void step();
  void update_slowness();
  void end_epoch();
  double accuracy();

  hvd::Session& session_;
  hvd::Communicator& world_;
  Model& model_;
  const Dataset& data_;
  const Options& options_;
  Progress progress_;
  hvd::elastic::State state_;
  hvd::BatchBalancer balancer_{session_};
  bool is_slow_ = false;
};
