// Checks libhvd's collectives on whatever ranks it is given, and prints this rank's place.
#include <cstdio>
#include <hvd/hvd.hpp>
#include <vector>

int main() {
  hvd::Session session;
  hvd::Communicator& world = session.world();
  const int size = world.size();
  bool right = true;

  std::vector<double> mean(1000, world.rank());
  world.allreduce(std::span(mean));
  right &= mean == std::vector<double>(1000, (size - 1) / 2.0);
  std::vector<long> greatest(3, -world.rank());
  world.allreduce(std::span(greatest), {.op = hvd::Op::min});
  right &= greatest.back() == 1 - size;
  std::vector<short> word(5, static_cast<short>(world.rank()));
  world.broadcast(std::span(word), size - 1);
  right &= word.back() == size - 1;
  std::vector<int> expected;
  for (int rank = 0; rank < size; ++rank) expected.insert(expected.end(), rank, rank);
  const std::vector<int> mine(world.rank(), world.rank());
  right &= world.allgather(std::span(mine)) == expected;
  world.barrier();

  std::printf("%d/%d %d/%d %d/%d\n", world.rank(), size, world.local_rank(), world.local_size(), world.cross_rank(),
              world.cross_size());
  return right ? 0 : 1;
}
