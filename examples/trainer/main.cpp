// Data-parallel SGD. Every rank holds the whole model and shuffles the samples alike. Each computes the gradient of
// its share of a batch, and an allreduce adds the shares up, so the result does not depend on the number of ranks.
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <hvd/hvd.hpp>
#include <numeric>
#include <random>

#include "dataset.hpp"
#include "model.hpp"
#include "options.hpp"

namespace {

std::vector<int> first_numbers(int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

std::span<const int> own_share(std::span<const int> samples, const hvd::Communicator& world) {
  const std::size_t first = samples.size() * world.rank() / world.size();
  return samples.subspan(first, samples.size() * (world.rank() + 1) / world.size() - first);
}

/// Each gradient's allreduce runs while the backward pass goes on to the next. Returns the summed loss of the share.
float train_step(hvd::Communicator& world, Model& model, const Samples& samples, std::span<const int> batch) {
  const float weight = 1.0F / static_cast<float>(batch.size());
  std::vector<hvd::Handle> pending;
  const float loss = model.backward(samples.batch(own_share(batch, world)), weight, [&](Parameter& parameter) {
    pending.push_back(
        world.allreduce_async(elements(parameter.gradient), {.name = parameter.name, .op = hvd::Op::sum}));
  });
  for (hvd::Handle& handle : pending) handle.wait();
  return loss;
}

void train(hvd::Session& session, Model& model, const Samples& samples, const Options& options) {
  hvd::Communicator& world = session.world();
  std::vector<int> order = first_numbers(samples.size());
  std::mt19937 random(1);
  for (int epoch = 0; epoch < options.epochs; ++epoch) {
    std::shuffle(order.begin(), order.end(), random);
    float loss = 0;
    for (std::size_t first = 0; first < order.size(); first += options.batch_size) {
      const hvd::Step step(session);
      const std::size_t count = std::min<std::size_t>(options.batch_size, order.size() - first);
      loss += train_step(world, model, samples, std::span(order).subspan(first, count));
      const double progress = (epoch + static_cast<double>(first) / samples.size()) / options.epochs;
      model.update(options.learning_rate * static_cast<float>(1 - progress));
    }
    world.allreduce(std::span(&loss, 1), {.name = "loss", .op = hvd::Op::sum});
    if (world.rank() == 0) std::printf("epoch %d loss %.4f\n", epoch + 1, loss / static_cast<float>(samples.size()));
  }
}

double accuracy(hvd::Communicator& world, const Model& model, const Samples& samples) {
  int correct = model.count_correct(samples.batch(own_share(first_numbers(samples.size()), world)));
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
  hvd::Communicator& world = session.world();
  std::array<int, 2> sample_counts = {data.train.size(), -data.train.size()};
  world.allreduce(std::span(sample_counts), {.name = "sample counts", .op = hvd::Op::max});
  if (sample_counts[0] != -sample_counts[1]) throw std::runtime_error("not every host has " + data.origin);
  if (world.rank() == 0) {
    std::printf("training on %s: %d samples, %d ranks\n", data.origin.c_str(), data.train.size(), world.size());
  }

  // All ranks start from rank 0's weights.
  Model model(data.train.pixels_per_image, data.classes(), world.rank());
  for (Parameter& parameter : model.parameters()) world.broadcast(elements(parameter.value), 0);

  train(session, model, data.train, options);
  const double result = accuracy(world, model, data.test);
  if (world.rank() != 0) return;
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
