// usage: session_scenarios NAME [RANK SIZE]
// Sessions on a store of the program's, and commits on plain bytes. It links nothing but libhvd.
#include <filesystem>
#include <fstream>
#include <future>
#include <mutex>
#include <sstream>

#include "scenarios.hpp"

namespace {

class MemoryStore : public hvd::Store {
 public:
  void set(const std::string& key, const std::string& value) override {
    const std::lock_guard lock(mutex_);
    values_[key] = value;
  }
  std::optional<std::string> get(const std::string& key) override {
    const std::lock_guard lock(mutex_);
    return values_.contains(key) ? std::optional(values_.at(key)) : std::nullopt;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::string> values_;
};

/// In the working directory.
class FileStore : public hvd::Store {
 public:
  void set(const std::string& key, const std::string& value) override {
    std::filesystem::create_directories(std::filesystem::path(key).parent_path());
    std::ofstream(key + ".new") << value;
    std::filesystem::rename(key + ".new", key);
  }
  std::optional<std::string> get(const std::string& key) override {
    const std::ifstream file(key);
    std::ostringstream value;
    value << file.rdbuf();
    return file.is_open() ? std::optional(value.str()) : std::nullopt;
  }
};

void print_place(hvd::Session& session) {
  hvd::Communicator& world = session.world();
  hvd::Communicator& ends =
      session.add_process_set(world.size() > 1 ? std::vector{0, world.size() - 1} : std::vector{0});
  expect(!ends.included() || count_ranks(ends) == ends.size(), "a process set");
  std::printf("%d/%d %d/%d\n", world.rank(), count_ranks(world), world.local_rank(), world.local_size());
}

void ranks_as_threads() {
  const auto store = std::make_shared<MemoryStore>();
  try {
    const hvd::Session alone(0, 3, store, std::chrono::seconds(0));
  } catch (const hvd::PeerLostError&) {
    // It leaves its keys behind.
  }
  std::array<std::future<void>, 3> ranks;
  for (int rank = 2; rank >= 0; --rank) {
    ranks.at(rank) = std::async(std::launch::async, [store, rank] {
      hvd::Session first(rank, 3, store);
      hvd::Session second(rank, 3, store);
      expect(count_ranks(first.world()) == 3, "the first session");
      print_place(second);
    });
  }
  for (std::future<void>& rank : ranks) rank.get();
}

void ranks_that_never_come() {
  const std::chrono::milliseconds timeout(50);
  print_error<hvd::PeerLostError>([&] { hvd::Session(0, 3, std::make_shared<MemoryStore>(), timeout); });
  print_error<hvd::PeerLostError>([&] { hvd::Session(1, 3, std::make_shared<MemoryStore>(), timeout); });
  print_error<hvd::UsageError>([&] { hvd::Session(3, 3, std::make_shared<MemoryStore>()); });
  print_error<hvd::UsageError>([&] { hvd::Session(0, 1, nullptr); });
}

/// Counts to 20, in a text that grows. The rank that finds the file "die" at 10 removes it and dies.
void commits_on_bytes() {
  hvd::Session session;
  hvd::elastic::Commits commits;
  std::string state = session.world().rank() == 0 ? "" : "not rank 0's";
  const auto load = [&](std::span<const std::byte> bytes) {
    state.assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  const auto train = [&] {
    while (state.size() < 20) {
      if (state.size() == 10 && session.world().rank() == 1 && std::filesystem::remove("die")) std::_Exit(9);
      state += std::to_string(count_ranks(session.world()));
      if (commits.commit(std::as_bytes(std::span(state)))) return false;
    }
    return true;
  };
  commits.begin(session, std::as_bytes(std::span(state)));
  for (bool must_rejoin = false; true; must_rejoin = true) {
    try {
      if (must_rejoin) commits.rejoin();
      if (commits.resume(load)) std::printf("resumed at %zu\n", state.size());
      if (!train()) continue;
      commits.finish();
      break;
    } catch (const hvd::PeerLostError&) {
      if (!commits.can_recover()) throw;
    }
  }
  state.clear();
  commits.restore(load);
  std::printf("%s\n", state.c_str());
}

}  // namespace

int main(int argc, char** argv) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const std::string name = argc > 1 ? argv[1] : "";
  if (name == "threads") ranks_as_threads();
  if (name == "never") ranks_that_never_come();
  if (name == "commits") commits_on_bytes();
  if (name == "files") {
    hvd::Session session(std::stoi(argv[2]), std::stoi(argv[3]), std::make_shared<FileStore>());
    print_place(session);
  }
  for (int round = 0; name == "twice" && round < 2; ++round) {
    hvd::Session session;
    print_place(session);
  }
  if (name == "once") {
    hvd::Session session;
    print_place(session);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
