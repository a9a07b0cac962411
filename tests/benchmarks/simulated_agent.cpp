// usage: hvdrun --rsh "simulated_agent BYTES RANDOM_BYTES" ...
// Stands in for the agent of a host named h<number>, and for its workers, which are in elastic::run. They exchange that
// many bytes each in a fence, of which so many are random and the rest are the same for all. In the first generation
// the last rank is then killed; in a later one all finish.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <functional>
#include <numeric>
#include <random>

#include "common/files.hpp"
#include "launcher/wire/greeting.hpp"
#include "launcher/wire/messages.hpp"
#include "worker_runtime/protocol/framing.hpp"

namespace hvdrun {
namespace {

class SimulatedAgent {
 public:
  SimulatedAgent(std::size_t bytes, std::size_t random_bytes, int number)
      : bytes_(bytes), random_bytes_(random_bytes), number_(number) {}

  void run() {
    std::array<char, 65536> block;
    for (ssize_t count = 0; write_all(STDOUT_FILENO, std::exchange(unsent_, {})) == 0 && !has_left_;) {
      if ((count = ::read(STDIN_FILENO, block.data(), block.size())) <= 0) return;
      take({block.data(), static_cast<std::size_t>(count)});
    }
  }

 private:
  /// Thousands of these share a machine, so the result of a fence with data is read and not kept.
  void take(std::string_view bytes) {
    constexpr std::size_t kLargestKept = 256;
    const auto fence_done = static_cast<char>(wire::ToAgent(wire::FenceDone{}).index());
    const std::size_t skipped = std::min(to_skip_, bytes.size());
    if (skipped > 0 && (to_skip_ -= skipped) == 0) on(wire::FenceDone{});
    for (unread_ += bytes.substr(skipped); unread_.size() >= protocol::kFrameHeaderBytes;) {
      std::size_t size = 0;
      for (std::size_t i = protocol::kFrameHeaderBytes; i-- > 0;)
        size = size << 8 | static_cast<std::uint8_t>(unread_[i]);
      const std::string_view payload = std::string_view(unread_).substr(protocol::kFrameHeaderBytes, size);
      if (payload.size() < size && (size <= kLargestKept || !payload.starts_with(fence_done))) return;
      to_skip_ = size - payload.size();
      if (to_skip_ == 0) std::visit([this](const auto& message) { on(message); }, wire::decode_for_agent(payload));
      unread_.erase(0, protocol::kFrameHeaderBytes + size);
    }
  }

  void send(const wire::ToDriver& message) { unsent_ += wire::frame_for_driver(message); }

  void on(const wire::HostSetup& host) {
    wire::HostReport report{.folder = host.folder,
                            .boot_id = host.name,
                            .network_id = host.name,
                            .cpus = std::vector<int>(64),
                            .usable_cores = 64};
    std::iota(report.cpus.begin(), report.cpus.end(), 0);
    // Nothing is ever sent to these.
    report.addresses = {{"lo", "127.0.0.1", 8}, {"eth0", fmt::format("10.1.{}.{}", number_ / 256, number_ % 256), 16}};
    send(report);
  }
  void on(const wire::DriverPulse& /*pulse*/) { send(wire::AgentPulse{.commits = 2}); }
  void on(const wire::OpenProbes& /*open*/) { send(wire::ProbesOpen{}); }
  void on(const wire::Probe& probe) {
    for (const wire::ProbeTarget& target : probe.targets) send(wire::ProbeResult{target.host, target.address});
  }
  /// Nor is the map kept.
  void on(const wire::JobMap& map) {
    const std::string name = fmt::format("h{}", number_);
    const auto own = std::ranges::find(map.nodes, name, &wire::Node::name);
    first_rank_ = std::transform_reduce(map.nodes.begin(), own, 0, std::plus(), std::mem_fn(&wire::Node::ranks));
    is_last_ = map.nodes.back().name == name;
    generation_ = map.generation;
  }

  void on(const wire::Launch& launch) {
    send(wire::Entered{generation_});
    int rank = first_rank_;
    for (const int worker : launch.workers) {
      if (!ranks_.insert_or_assign(worker, rank++).second) continue;
      send(wire::RankStarted{rank - 1, 1});
      send(wire::WorkerInRun{worker, {.can_shrink = true, .can_grow = true}});
    }
    send(wire::SessionOpened{});
    send(wire::FenceEnter{.data = published_data()});
  }

  std::string published_data() const {
    std::mt19937 own(number_);
    std::string data;
    for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
      std::minstd_rand alike;
      for (std::size_t i = 0; i < bytes_; ++i) data += static_cast<char>(i < random_bytes_ ? own() : alike());
    }
    return data;
  }

  void on(const wire::FenceDone& done) {
    if (done.name.empty()) return send(wire::FenceEnter{.name = std::string(protocol::kSyncedMeeting)});
    if (generation_ == 0 && is_last_) end(ranks_.rbegin()->first, SIGKILL, false);
    while (generation_ > 0 && !ranks_.empty()) end(ranks_.begin()->first, 0, false);
  }

  void on(const wire::Retire& retire) {
    for (const int worker : retire.workers) end(worker, SIGTERM, true);
    send(wire::Retired{retire.workers});
  }
  void on(const wire::End& /*end*/) {
    while (!ranks_.empty()) end(ranks_.begin()->first, SIGTERM, true);
    send(wire::Farewell{});
    has_left_ = true;
  }
  template <class Message>
  void on(const Message& /*message*/) {}

  void end(int worker, int signal, bool stopped) {
    const auto entry = ranks_.extract(worker);
    if (!entry) return;
    if (signal != 0) send(wire::Departure{entry.mapped(), 0, false});
    send(wire::RankEnded{.rank = entry.mapped(), .signal = signal, .stopped = stopped, .worker = worker, .commits = 3});
    send(wire::Departure{entry.mapped(), 1, true});
  }

  std::size_t bytes_;
  std::size_t random_bytes_;
  int number_;
  std::string unread_;
  std::size_t to_skip_ = 0;
  std::string unsent_ = wire::greeting_line();
  int generation_ = 0;
  int first_rank_ = 0;
  std::map<int, int> ranks_;  ///< By worker.
  bool is_last_ = false;
  bool has_left_ = false;
};

}  // namespace
}  // namespace hvdrun

int main(int argc, char** argv) try {
  if (argc < 4) return 2;
  hvdrun::SimulatedAgent(std::stoul(argv[1]), std::stoul(argv[2]), std::stoi(argv[3] + 1)).run();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
