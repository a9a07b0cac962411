#pragma once

#include <functional>
#include <map>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "launcher/supervisor/events.hpp"
#include "launcher/supervisor/job.hpp"

namespace hvdrun {

/// A real Job, with made-up hosts, agents, workers and network, on a clock of its own. Messages keep their order on
/// each link but are late at random, so those of old generations reach the job in later ones. It throws
/// std::logic_error as soon as the job breaks an invariant.
class SimulatedCluster {
 public:
  enum class Program : std::uint8_t { plain, elastic_gloo, elastic_mpi };

  /// Hosts are h0, h1, ..., of which the first `listed` are listed. Change `plan` before the first run.
  SimulatedCluster(std::vector<int> slots, int listed, Program program, unsigned seed);

  /// Until then, or the job's end. Returns whether it has ended.
  bool run_until(double seconds);
  bool run_for(double seconds) { return run_until(now.count() + seconds); }

  void list(const std::set<int>& hosts);
  /// These two do nothing if the job has no such rank.
  void end_rank(int rank, int code, int signal = 0);
  void disconnect_rank(int rank);
  void crash_host(int host);
  void set_reachable(int host, bool reachable);
  void signal(int number) { tell(event::StopSignal{number}); }

  /// The workers of the last launch, by rank.
  std::vector<int> workers() const;
  int size() const { return static_cast<int>(workers().size()); }

  JobPlan plan;
  Seconds now{};
  Seconds max_delay{0.001};
  std::uint64_t last_step = 1'000'000;  ///< A step takes a tenth of a second.
  int exit_code_at_start = 0;

  std::string logged;
  std::optional<JobOutcome> outcome;
  int generations = 0;
  std::uint64_t committed = 0;

 private:
  struct Worker {
    int host = 0;
    int rank = 0;
    bool is_running = true;
    bool is_retired = false;
    bool is_in_run = false;
    std::uint64_t step = 0;
  };
  struct Machine {
    int slots = 1;
    bool is_reachable = true;
    bool is_linked = false;  ///< As the job sees it.
    bool has_agent = false;
    int link = 0;
    int generation = -1;  ///< The last that its agent has been told to launch.
    bool is_over = false;
    std::uint64_t spare_step = 0;
    Seconds last_to_driver{};
    Seconds last_to_agent{};
    wire::JobMap map;
  };

  void later(Seconds time, std::function<void()> work);
  void tell(const Event& event);
  void perform(const Action& action);
  void connect(int host);
  void to_driver(int host, Event event);
  void reply(int host, wire::ToDriver message) { to_driver(host, event::Received{host, std::move(message)}); }
  void deliver(int host, const wire::ToAgent& message);
  void check_launch(int host, const wire::Launch& launch);
  void check_generation();
  void launch(int host, const wire::Launch& launch);
  void retire(int host, const std::vector<int>& workers);
  void end_worker(int worker, int code, int signal, bool stopped);
  void lose_agent(int host);
  void fence_done(int host, const std::string& name);
  void train(int generation);
  bool is_whole(int generation) const;
  Seconds delay();

  Program program_;
  std::mt19937 random_;
  std::optional<Job> job_;
  std::vector<Machine> machines_;
  std::map<int, Worker> workers_;
  std::multimap<Seconds, std::function<void()>> schedule_;
  wire::JobMap map_;
  std::vector<std::vector<int>> workers_by_host_;
  std::vector<int> previous_workers_;
  std::set<int> ever_launched_;
  int trained_generation_ = -1;
  bool change_is_due_ = false;
};

}  // namespace hvdrun
