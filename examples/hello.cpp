#include <hvd/hvd.hpp>
#include <iostream>

int main() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  int sum = world.rank();
  world.allreduce(std::span(&sum, 1), {.op = hvd::Op::sum});
  std::cout << "hello from rank " << world.rank() << " of " << world.size() << "; the ranks sum to " << sum << '\n';
}
