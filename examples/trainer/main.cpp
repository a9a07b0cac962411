// Data-parallel SGD. Every rank holds the whole model. Each computes the gradient of its share of a batch, and an
// allreduce adds the shares up, so the result does not depend on the number of ranks, nor on changes of that number.
#include <cstdio>
#include <fstream>
#include <hvd/hvd.hpp>

#include "dataset.hpp"
#include "model.hpp"
#include "options.hpp"

namespace {

/// A failure costs at most this many steps.
constexpr int kStepsPerCommit = 8;

/// With the model, all that a rank needs in order to go on.
struct Progress {
  hvd::elastic::Sampler sampler;
  int steps = 0;
  float epoch_loss = 0;
};

void check_same_data(hvd::Communicator& world, const Dataset& data) {
  std::array<int, 2> sample_counts = {data.train.size(), -data.train.size()};
  world.allreduce(std::span(sample_counts), {.name = "sample counts", .op = hvd::Op::max});
  if (sample_counts[0] != -sample_counts[1]) throw std::runtime_error("not every host has " + data.origin);
}

/// Each gradient's allreduce runs while the backward pass goes on to the next. Returns the summed loss of the batch.
float train_step(hvd::Communicator& world, Model& model, const Samples& samples,
                 const hvd::elastic::Sampler::Batch& batch) {
  const std::vector<int> own(batch.own.begin(), batch.own.end());
  float loss = 0;
  std::vector<hvd::Handle> pending;
  loss = model.backward(samples.batch(own), 1.0F / static_cast<float>(batch.total), [&](Parameter& parameter) {
    pending.push_back(
        world.allreduce_async(elements(parameter.gradient), {.name = parameter.name, .op = hvd::Op::sum}));
  });
  world.allreduce(std::span(&loss, 1), {.name = "loss", .op = hvd::Op::sum});
  for (hvd::Handle& handle : pending) handle.wait();
  return loss;
}

void train(hvd::Session& session, hvd::elastic::State& state, Model& model, Progress& progress, const Samples& samples,
           const Options& options) {
  hvd::Communicator& world = session.world();
  hvd::elastic::Sampler& sampler = progress.sampler;
  while (static_cast<int>(sampler.epoch()) < options.epochs) {
    const hvd::Step step(session);
    const double epochs_done =
        static_cast<double>(sampler.epoch()) + static_cast<double>(sampler.position()) / samples.size();
    progress.epoch_loss += train_step(world, model, samples, sampler.next_batch(world, options.batch_size));
    model.update(options.learning_rate * static_cast<float>(1 - epochs_done / options.epochs));
    const bool ends_epoch = sampler.position() == 0;
    if (ends_epoch) {
      const float loss = std::exchange(progress.epoch_loss, 0) / static_cast<float>(samples.size());
      if (world.rank() == 0) std::printf("epoch %zu loss %.4f\n", sampler.epoch(), loss);
    }
    if (++progress.steps % kStepsPerCommit == 0 || ends_epoch) state.commit();
  }
}

double accuracy(hvd::Communicator& world, const Model& model, const Samples& samples) {
  std::vector<int> own;
  for (int sample = world.rank(); sample < samples.size(); sample += world.size()) own.push_back(sample);
  int correct = model.count_correct(samples.batch(own));
  world.allreduce(std::span(&correct, 1), {.name = "correct", .op = hvd::Op::sum});
  return static_cast<double>(correct) / samples.size();
}

void save(Model& model, const std::string& path) {
  std::ofstream file(path, std::ios::binary);
  for (Parameter& parameter : model.parameters()) {
    const auto bytes = std::as_bytes(elements(parameter.value));
    file.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  }
  if (!file.flush()) throw std::runtime_error("cannot write " + path);
}

void run(const Options& options) {
  const Dataset data = load_dataset(options.data_folder);
  hvd::Session session;
  Model model(data.train.pixels_per_image, data.classes(), session.world().rank());
  Progress progress{hvd::elastic::Sampler(data.train.size())};
  hvd::elastic::State state;
  state.track("progress", progress);
  for (Parameter& parameter : model.parameters()) {
    state.track(parameter.name, elements(parameter.value));
    state.track(parameter.name + " velocity", elements(parameter.velocity));
  }

  double result = 0;
  // All ranks start from rank 0's weights, and after a change of the ranks from the last commit.
  hvd::elastic::run(session, state, [&](hvd::Communicator& world) {
    check_same_data(world, data);
    if (world.rank() == 0) {
      std::printf("%s on %s: %d samples, %d ranks\n", progress.steps == 0 ? "training" : "still training",
                  data.origin.c_str(), data.train.size(), world.size());
    }
    train(session, state, model, progress, data.train, options);
    result = accuracy(world, model, data.test);
  });
  if (session.world().rank() != 0) return;
  if (!options.weights_file.empty()) save(model, options.weights_file);
  std::printf("test accuracy %.3f\n", result);
}

}  // namespace

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    if (const auto options = parse_options(argc, argv)) run(*options);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "train: %s\n", error.what());
    return 1;
  }
}
