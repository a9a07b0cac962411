#include <cstdio>
#include <fstream>

#include "training.hpp"

namespace {

void save(Model& model, const std::string& path) {
  std::ofstream file(path, std::ios::binary);
  for (Parameter* parameter : model.parameters()) {
    const auto bytes = std::as_bytes(elements(parameter->value));
    file.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  }
  if (!file.flush()) throw std::runtime_error("cannot write " + path);
}

void run(const Options& options) {
  Dataset data = load_dataset(options.data_directory);
  const int classes = data.classes();
  if (options.debug) {
    data.train.keep_first(2048);
    data.test.keep_first(512);
  }
  hvd::Session session;
  // Before the training, so that none is wasted. Appending leaves an earlier run's weights as they are.
  if (session.world().rank() == 0 && !options.weights_file.empty() &&
      !std::ofstream(options.weights_file, std::ios::app)) {
    throw std::runtime_error("cannot write " + options.weights_file);
  }
  Model model(options.model, data.train.pixels_per_image, classes, session.world().rank());
  const double result = Training(session, model, data, options).run();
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
