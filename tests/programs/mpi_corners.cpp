// The less usual things that an MPI program does. The tests compile it for each MPI library. Every rank that gets
// through prints the sum of the ranks' numbers.
//
//   before|while|after COMMAND   rank 0 runs the command, at that time in relation to its own use of MPI
//   sessions                     MPI 4's sessions in place of MPI_Init
//   error                        the last rank sends to a rank that does not exist
//   hold                         one-sided communication, and then all wait for a file named "finish"
//   late                         the other ranks send to rank 0, and come to MPI_Finalize after it
//   spawn|publish|lookup         rank 0 asks for what hvdrun does not serve
#include <mpi.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

int rank_in(MPI_Comm comm) {
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  return rank;
}

int size_of(MPI_Comm comm) {
  int size = 0;
  MPI_Comm_size(comm, &size);
  return size;
}

int sum_over(MPI_Comm comm, int own) {
  MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_INT, MPI_SUM, comm);
  return own;
}

void run_child(const char* command) {
  if (std::string(std::getenv("RANK")) != "0") return;
  std::printf("the child %s\n", std::system(command) == 0 ? "succeeded" : "failed");
}

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
MPI_Comm communicator_of(MPI_Group group, const char* tag) {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
  return comm;
}

/// With `in_halves`, the even and the odd ranks also make a communicator each.
void use_session(bool in_halves) {
  MPI_Session session = MPI_SESSION_NULL;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  int sets = 0;
  MPI_Session_get_num_psets(session, MPI_INFO_NULL, &sets);
  MPI_Group everyone = MPI_GROUP_NULL;
  MPI_Group_from_session_pset(session, "mpi://WORLD", &everyone);
  MPI_Comm world = communicator_of(everyone, "all");
  const int rank = rank_in(world);
  MPI_Comm part = MPI_COMM_NULL;
  if (in_halves) {
    int range[][3] = {{rank % 2, size_of(world) - 1, 2}};  // NOLINT(*-avoid-c-arrays)
    MPI_Group half = MPI_GROUP_NULL;
    MPI_Group_range_incl(everyone, 1, range, &half);
    part = communicator_of(half, rank % 2 == 0 ? "even" : "odd");
    MPI_Group_free(&half);
  } else {
    MPI_Comm_split(world, rank % 2, rank, &part);
  }
  const int total = sum_over(world, rank + 1);
  std::printf("total=%d half=%d has_sets=%d\n", total, sum_over(part, rank + 1), sets >= 2 ? 1 : 0);
  MPI_Comm_free(&part);
  MPI_Comm_free(&world);
  MPI_Group_free(&everyone);
  MPI_Session_finalize(&session);
}
#else
void use_session(bool /*in_halves*/) { std::abort(); }
#endif

/// Each rank adds its number to a window of rank 0.
int sum_through_window(int own) {
  // MPICH 4.0 misplaces a window that is not aligned.
  alignas(64) int total = 0;
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_create(&total, sizeof total, sizeof total, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_Win_fence(0, window);
  MPI_Accumulate(&own, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
  MPI_Win_fence(0, window);
  MPI_Win_free(&window);
  return sum_over(MPI_COMM_WORLD, total);
}

int sum_at_rank_0_and_dawdle(int rank, int size) {
  int total = rank + 1;
  if (rank > 0) {
    MPI_Send(&total, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    ::usleep(500'000);
    return total;
  }
  for (int other = 1; other < size; ++other) {
    int number = 0;
    MPI_Recv(&number, 1, MPI_INT, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    total += number;
  }
  return total;
}

void ask_for_unserved(const std::string& what) {
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  std::array<char, MPI_MAX_PORT_NAME> port{'p'};
  MPI_Comm children = MPI_COMM_NULL;
  int status = MPI_SUCCESS;
  if (what == "publish") status = MPI_Publish_name("service", MPI_INFO_NULL, port.data());
  if (what == "lookup") status = MPI_Lookup_name("service", MPI_INFO_NULL, port.data());
  if (what == "spawn")
    status = MPI_Comm_spawn("true", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &children, MPI_ERRCODES_IGNORE);
  std::printf("%s: %s\n", what.c_str(), status == MPI_SUCCESS ? "done" : "refused");
}

}  // namespace

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const std::string mode = argc > 1 ? argv[1] : "";
  if (mode == "sessions") {
    use_session(argc > 2);
    return 0;
  }
  if (mode == "before") run_child(argv[2]);
  MPI_Init(nullptr, nullptr);
  const int rank = rank_in(MPI_COMM_WORLD);
  const int size = size_of(MPI_COMM_WORLD);
  if (mode == "while") run_child(argv[2]);
  if (mode == "error" && rank == size - 1) MPI_Send(&rank, 1, MPI_INT, size, 0, MPI_COMM_WORLD);
  if (rank == 0 && (mode == "spawn" || mode == "publish" || mode == "lookup")) ask_for_unserved(mode);
  const int total = mode == "hold"   ? sum_through_window(rank + 1)
                    : mode == "late" ? sum_at_rank_0_and_dawdle(rank, size)
                                     : sum_over(MPI_COMM_WORLD, rank + 1);
  std::printf("total=%d\n", total);
  while (mode == "hold" && ::access("finish", F_OK) != 0) ::usleep(20'000);
  MPI_Finalize();
  if (mode == "after") run_child(argv[2]);
}
