#include "training.hpp"

#include <algorithm>
#include <cstdio>
#include <thread>

#include "slowdowns.hpp"

namespace {

/// A failure costs at most this many steps.
constexpr int kStepsPerCommit = 8;
constexpr std::size_t kEvaluationBatch = 256;

}  // namespace

Training::Training(hvd::Session& session, Model& model, const Dataset& data, const Options& options)
    : session_(session),
      world_(session.world()),
      model_(model),
      data_(data),
      options_(options),
      progress_{hvd::elastic::Sampler(data.train.size())} {
  state_.track("progress", progress_);
  for (Parameter* parameter : model.parameters()) {
    state_.track(parameter->name, elements(parameter->value));
    state_.track(parameter->name + " velocity", elements(parameter->velocity));
  }
}

double Training::run() {
  double result = 0;
  // All ranks start from rank 0's weights, and after a change of the ranks from the last commit.
  hvd::elastic::run(session_, state_, [&](hvd::Communicator& /*world*/) {
    check_same_data();
    if (world_.rank() == 0) {
      std::printf("%s on %s: %d samples, %d rank%s\n", progress_.steps == 0 ? "training" : "still training",
                  data_.origin.c_str(), data_.train.size(), world_.size(), world_.size() == 1 ? "" : "s");
    }
    train();
    result = accuracy();
  });
  return result;
}

void Training::check_same_data() {
  std::array<int, 2> sample_counts = {data_.train.size(), -data_.train.size()};
  world_.allreduce(std::span(sample_counts), {.name = "sample counts", .op = hvd::Op::max});
  if (sample_counts[0] != -sample_counts[1]) throw std::runtime_error("not every host has " + data_.origin);
}

void Training::train() {
  const hvd::elastic::Sampler& sampler = progress_.sampler;
  for (bool begins = true; static_cast<int>(sampler.epoch()) < options_.epochs;) {
    if (begins) update_slowness();
    step();
    begins = sampler.position() == 0;
    if (begins) end_epoch();
    if (++progress_.steps % kStepsPerCommit == 0 || begins) state_.commit();
  }
}

/// Each gradient's allreduce runs while the backward pass goes on to the next.
void Training::step() {
  hvd::Step step(session_);
  hvd::elastic::Sampler& sampler = progress_.sampler;
  const double epochs_done =
      static_cast<double>(sampler.epoch()) + static_cast<double>(sampler.position()) / data_.train.size();
  const hvd::elastic::Sampler::Batch dealt = options_.balances ? sampler.next_batch(balancer_, options_.batch_size)
                                                               : sampler.next_batch(world_, options_.batch_size);
  step.count_samples(dealt.own.size());
  const auto began = std::chrono::steady_clock::now();
  Batch batch = [&] {
    const hvd::Section section(session_, "read batch", {.reading = true});
    return data_.train.batch(std::vector<int>(dealt.own.begin(), dealt.own.end()));
  }();

  float loss = 0;
  std::vector<hvd::Handle> pending;
  const auto run = [&](const std::string& name, const std::function<void()>& work) {
    const hvd::Section section(session_, name);
    work();
  };
  const auto reduce = [&](Parameter& parameter) {
    pending.push_back(
        world_.allreduce_async(elements(parameter.gradient), {.name = parameter.name, .op = hvd::Op::sum}));
  };
  // Over the whole batch's size, which weights this rank's mean gradient by its share.
  loss = model_.backward(std::move(batch), 1.0F / static_cast<float>(dealt.total), {run, reduce});
  if (is_slow_)
    run("slow-down",
        [&] { std::this_thread::sleep_for((kSlowdown - 1) * (std::chrono::steady_clock::now() - began)); });
  world_.allreduce(std::span(&loss, 1), {.name = "loss", .op = hvd::Op::sum});
  for (hvd::Handle& handle : pending) handle.wait();
  progress_.epoch_loss += loss;
  run("update", [&] { model_.update(options_.learning_rate * static_cast<float>(1 - epochs_done / options_.epochs)); });
}

void Training::update_slowness() {
  const auto epoch = static_cast<int>(progress_.sampler.epoch());
  const bool is_slow =
      options_.slows_down && is_slowed(world_.rank(), world_.size(), epoch, options_.slowdown_chance, options_.seed);
  if (std::exchange(is_slow_, is_slow) == is_slow) return;
  std::printf("from epoch %d this rank %s\n", epoch + 1, is_slow ? "is slowed down" : "is at full speed");
}

void Training::end_epoch() {
  const float loss = std::exchange(progress_.epoch_loss, 0) / static_cast<float>(data_.train.size());
  if (world_.rank() != 0) return;
  std::printf("epoch %zu loss %.4f\n", progress_.sampler.epoch(), loss);
  if (!options_.slows_down || !options_.balances) return;
  std::string shares;
  for (const std::size_t count : balancer_.counts()) shares += " " + std::to_string(count);
  std::printf("shares of its last batch:%s\n", shares.c_str());
}

double Training::accuracy() {
  std::vector<int> own;
  for (int sample = world_.rank(); sample < data_.test.size(); sample += world_.size()) own.push_back(sample);
  int correct = 0;
  for (std::size_t first = 0; first < own.size(); first += kEvaluationBatch) {
    const hvd::Section section(session_, "evaluation");
    correct += model_.count_correct(
        data_.test.batch(std::span(own).subspan(first, std::min(kEvaluationBatch, own.size() - first))));
  }
  world_.allreduce(std::span(&correct, 1), {.name = "correct", .op = hvd::Op::sum});
  return static_cast<double>(correct) / data_.test.size();
}
