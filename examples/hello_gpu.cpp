// A program with CUDA code of its own calls cudaSetDevice(session.gpu()), and passes hvd::GpuSpan(pointer, count,
// stream).
#include <hvd/hvd.hpp>
#include <iostream>

int main() try {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  const int gpu = session.gpu();
  hvd::GpuVector<float> gradient(session, std::vector(1000, static_cast<float>(world.rank())));
  world.allreduce(gradient.span(), {.name = "gradient"});
  std::cout << "hello from rank " << world.rank() << " on GPU " << gpu << "; the mean rank is "
            << gradient.to_host().back() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
