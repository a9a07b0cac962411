// usage: hvdrun --rsh "simulated_agent BYTES RANDOM_BYTES LAST_RANK" ...
// Stands in for the agent of a host named h<number>, and for its workers, which are in elastic::run. They exchange that
// many bytes each in a fence, of which so many are random and the rest are the same for all. In the first generation
// the last rank is then killed; in a later one all finish.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <numeric>
#include <random>
#include <set>

#include "common/files.hpp"
#include "launcher/wire/greeting.hpp"
#include "launcher/wire/messages.hpp"
#include "worker_runtime/protocol/framing.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kHeaderAndKindBytes = protocol::kFrameHeaderBytes + 1;

class SimulatedAgent {
 public:
  SimulatedAgent(std::size_t bytes, std::size_t random_bytes, int last_rank, int number)
      : bytes_(bytes), random_bytes_(random_bytes), last_rank_(last_rank), number_(number) {}

  void run() {
    std::array<char, 65536> block;
    for (ssize_t count = 0; write_all(STDOUT_FILENO, std::exchange(unsent_, {})) == 0 && !has_left_;) {
      if ((count = ::read(STDIN_FILENO, block.data(), block.size())) <= 0) return;
      take({block.data(), static_cast<std::size_t>(count)});
      // A real agent sends keepalives by its own clock, also while the driver's keepalives wait behind a long frame.
      if (is_skipped() && std::chrono::steady_clock::now() - last_keepalive_ > keepalive_interval_) keepalive();
    }
  }

 private:
  /// The map and a fence's data grow with the job. Parsing them is each host's own work, which thousands of these would
  /// have to do on one machine, so they only read them.
  void take(std::string_view bytes) {
    while (!bytes.empty()) {
      const std::size_t count = std::min(missing_, bytes.size());
      if (!is_skipped()) frame_ += bytes.substr(0, count);
      bytes.remove_prefix(count);
      missing_ -= count;
      if (missing_ == 0 && payload_size_ == 0) missing_ = (payload_size_ = size_in_header()) - 1;
      if (missing_ == 0) end_frame();
    }
  }

  std::size_t size_in_header() const {
    std::size_t size = 0;
    for (std::size_t i = protocol::kFrameHeaderBytes; i-- > 0;) size = size << 8 | static_cast<std::uint8_t>(frame_[i]);
    return size;
  }

  bool frame_holds(const wire::ToAgent& kind) const {
    return frame_[protocol::kFrameHeaderBytes] == static_cast<char>(kind.index());
  }

  bool is_skipped() const {
    constexpr std::size_t kLargestParsed = 256;
    return payload_size_ > kLargestParsed && (frame_holds(wire::FenceDone{}) || frame_holds(wire::JobMap{}));
  }

  void end_frame() {
    if (!is_skipped()) {
      const std::string_view payload = std::string_view(frame_).substr(protocol::kFrameHeaderBytes);
      std::visit([this](const auto& message) { on(message); }, wire::decode_for_agent(payload));
    } else if (frame_holds(wire::FenceDone{})) {
      on(wire::FenceDone{});
    }
    frame_.clear();
    payload_size_ = 0;
    missing_ = kHeaderAndKindBytes;
  }

  void send(const wire::ToDriver& message) { unsent_ += wire::frame_for_driver(message); }

  void keepalive() {
    last_keepalive_ = std::chrono::steady_clock::now();
    send(wire::AgentKeepalive{.commit = {{0, 2}}});
  }

  void on(const wire::HostSetup& host) {
    wire::HostReport report{.directory = host.directory,
                            .boot_id = host.name,
                            .network_id = host.name,
                            .cpus = std::vector<int>(64),
                            .usable_cores = 64};
    std::iota(report.cpus.begin(), report.cpus.end(), 0);
    // Nothing is ever sent to these.
    report.addresses = {{"lo", "127.0.0.1", 8}, {"eth0", fmt::format("10.1.{}.{}", number_ / 256, number_ % 256), 16}};
    send(report);
  }
  void on(const wire::JobSetup& job) { keepalive_interval_ = std::chrono::duration<double>(job.keepalive_seconds); }
  void on(const wire::DriverKeepalive& /*keepalive*/) { keepalive(); }
  void on(const wire::OpenProbes& /*open*/) { send(wire::ProbesOpen{}); }
  void on(const wire::Probe& probe) {
    for (const wire::ProbeTarget& target : probe.targets) send(wire::ProbeResult{target.host, target.address});
  }

  /// A worker's number is its rank, since only the last one leaves.
  void on(const wire::Launch& launch) {
    send(wire::LaunchConfirmed{++generation_});
    for (const int worker : launch.workers) {
      if (!ranks_.insert(worker).second) continue;
      send(wire::RankStarted{worker, 1});
      send(wire::WorkerEnteredElasticRun{worker, {.can_shrink = true, .can_grow = true}});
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
    if (done.name.empty()) return send(wire::FenceEnter{.name = std::string(protocol::kSyncedBarrier)});
    if (generation_ == 0) end(last_rank_, SIGKILL, false);
    while (generation_ > 0 && !ranks_.empty()) end(*ranks_.begin(), 0, false);
  }

  void on(const wire::Retire& retire) {
    for (const int worker : retire.workers) end(worker, SIGTERM, true);
    send(wire::Retired{retire.workers});
  }
  void on(const wire::End& /*end*/) {
    while (!ranks_.empty()) end(*ranks_.begin(), SIGTERM, true);
    send(wire::ShutdownDone{});
    has_left_ = true;
  }
  template <class Message>
  void on(const Message& /*message*/) {}

  void end(int worker, int signal, bool stopped) {
    if (ranks_.erase(worker) == 0) return;
    if (signal != 0) send(wire::Departure{worker, 0, false});
    send(wire::RankEnded{.rank = worker, .signal = signal, .stopped = stopped, .worker = worker, .commit = {{0, 3}}});
    send(wire::Departure{worker, 1, true});
  }

  std::size_t bytes_;
  std::size_t random_bytes_;
  int last_rank_;
  int number_;
  std::string frame_;
  std::size_t payload_size_ = 0;  ///< 0 until the header has come.
  std::size_t missing_ = kHeaderAndKindBytes;
  std::string unsent_ = wire::greeting_line();
  std::chrono::duration<double> keepalive_interval_{};
  std::chrono::steady_clock::time_point last_keepalive_;
  int generation_ = -1;
  std::set<int> ranks_;
  bool has_left_ = false;
};

}  // namespace
}  // namespace hvdrun

int main(int argc, char** argv) try {
  if (argc < 5) return 2;
  hvdrun::SimulatedAgent(std::stoul(argv[1]), std::stoul(argv[2]), std::stoi(argv[3]), std::stoi(argv[4] + 1)).run();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
