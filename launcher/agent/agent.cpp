#include "launcher/agent/agent.hpp"

#include <fmt/core.h>

#include <csignal>
#include <cstdlib>
#include <numeric>

#include "common/text.hpp"
#include "launcher/agent/cpu_binding.hpp"
#include "launcher/agent/crew.hpp"
#include "launcher/agent/driver_link.hpp"
#include "launcher/agent/host_inspection.hpp"
#include "launcher/agent/pmix_server.hpp"
#include "launcher/agent/probes.hpp"
#include "launcher/agent/process_tree.hpp"
#include "launcher/agent/session_server.hpp"
#include "launcher/agent/tree_stopper.hpp"
#include "launcher/agent/worker_environment.hpp"
#include "launcher/os/system.hpp"

namespace hvdrun {
namespace {

using protocol::ProtocolError;

template <class T>
T& required(std::optional<T>& part) {
  if (!part) throw ProtocolError("a message came out of turn");
  return *part;
}

class Agent : Pinned {
 public:
  Agent(const JobFolders& folders, UniqueFd guardian_lifeline)
      : folders_(folders),
        driver_(
            loop_,
            {.received =
                 [this](wire::ToAgent message) { std::visit([this](auto& kind) { on(std::move(kind)); }, message); },
             .garbled = [this](const std::string& why) { fail("its agent failed: " + why, wire::Ending::stop); },
             .lost = [this] { on_driver_lost(); },
             .pulse_due = [this] { pulse(); }}),
        guardian_(
            loop_, std::move(guardian_lifeline), [](std::string_view) {},
            [this] { fail("its agent's guardian was killed", wire::Ending::kill); }) {}

  void run() {
    while (true) {
      try {
        return loop_.run();
      } catch (const std::exception& error) {
        fail(fmt::format("its agent failed: {}", error.what()), wire::Ending::stop);
      }
    }
  }

 private:
  void on(wire::JobSetup setup) {
    if (job_) throw ProtocolError("a second job");
    const wire::JobSetup& job = job_.emplace(std::move(setup));
    crew_.emplace(loop_, reaper_, job, folders_.temporary(), sender(),
                  [this](int rank) { required(sessions_).rank_exited(rank); });
    driver_.watch(job.pulse_seconds, job.driver_timeout);
  }

  void pulse() {
    wire::AgentPulse pulse{monotonic_seconds()};
    required(crew_).add_to(pulse);
    send(pulse);
  }

  void on(wire::HostSetup setup) {
    if (host_) throw ProtocolError("a second host");
    const wire::JobSetup& job = required(job_);
    const wire::HostSetup& host = host_.emplace(std::move(setup));
    environment_ = base_environment(read_environment(), current_account().name, job, host);
    // hwloc's GL plug-in otherwise connects to X displays.
    ::setenv("HWLOC_COMPONENTS", "-gl", 0);
    if (job.controller == wire::Controller::mpi) {
      PmixServer::configure_process(environment_);
      pmix_.emplace(
          loop_, [this](wire::ToDriver message) { send_for_pmix(std::move(message)); },
          [this](int rank) { required(crew_).set_inside_mpi(rank, false); }, job.job_id, host, folders_.temporary());
    }
    if (!job.probe_secret.empty()) probes_.emplace(loop_, job.probe_secret, host.host, sender());
    if (host.host == 0) master_port_.emplace();
    mailbox_.offload([this, &job, &host]() -> Callback {
      return [this, report = inspect_host(job, host, environment_)] { on_inspected(report); };
    });
  }

  void on_inspected(wire::HostReport report) {
    if (stopper_) return;
    environment_["PWD"] = folder_ = report.folder;
    report.probe_port = probes_ ? probes_->port() : 0;
    report.master_port = master_port_ ? master_port_->port() : 0;
    send(report);
    if (report.obstacle != wire::Obstacle::none || required(job_).command.empty()) return;
    // The slow part overlaps with the driver's wait for the other hosts.
    prepare([this, binding = required(job_).binding]() -> Callback {
      HostTraits traits{folders_.temporary(), folders_.shared_memory()};
      read_host_traits(environment_, traits);
      if (pmix_) pmix_->start();
      auto domains = binding == wire::Binding::none ? std::vector<std::vector<int>>{} : binding_domains(binding);
      return [this, traits, domains] {
        traits_ = traits;
        domains_ = domains;
        register_when_ready();
      };
    });
  }

  void on(const wire::Probe& probe) { required(probes_).run(probe); }
  void on(wire::JobMap map) { map_ = std::move(map); }

  void on(wire::Launch launch) {
    if (launch_ || required(host_).host >= std::ssize(required(map_).nodes)) throw ProtocolError("a bad launch");
    launch_ = std::move(launch);
    probes_.reset();
    register_when_ready();
  }

  void register_when_ready() {
    if (!launch_ || !traits_ || stopper_) return;
    if (!pmix_) return start_workers({});
    prepare([this, &server = *pmix_, &map = required(map_)]() -> Callback {
      return [this, variables = server.register_job(map)] { start_workers(variables); };
    });
  }

  void start_workers(const std::vector<Environment>& pmix_variables) {
    if (stopper_) return;
    const wire::JobSetup& job = required(job_);
    const wire::JobMap& map = required(map_);
    add_host_defaults(environment_, job, required(launch_), required(traits_));
    std::vector<int> ranks_per_host;
    for (const wire::Node& node : map.nodes) ranks_per_host.push_back(node.ranks);
    const std::vector<RankPlace> places = rank_places(ranks_per_host);
    const int size = static_cast<int>(places.size());
    master_port_.reset();
    serve_sessions(ranks_per_host);

    for (int rank = 0; rank < size; ++rank) {
      const RankPlace& place = places[rank];
      if (place.host != required(host_).host) continue;
      SpawnRequest request{.command = job.command, .environment = environment_, .folder = folder_};
      if (pmix_) overlay(request.environment, pmix_variables.at(place.local_rank));
      add_rank_variables(request.environment, job, required(host_), map, rank, size, place);
      if (!domains_.empty()) {
        request.cpus = domains_[domain_of_rank(job.binding, place.local_rank, place.local_size, domains_.size())];
      }
      required(crew_).start(rank, std::move(request));
    }
    for (const Callback& deferred : std::exchange(until_started_, {})) deferred();
  }

  void serve_sessions(const std::vector<int>& ranks_per_host) {
    const wire::Launch& launch = required(launch_);
    const protocol::Welcome welcome{0,
                                    ranks_per_host,
                                    launch.network.address,
                                    launch.network.interface,
                                    folders_.shared_memory(),
                                    launch.oversubscribed};
    const auto own = ranks_per_host.begin() + required(host_).host;
    sessions_.emplace(loop_, folders_.temporary(), welcome, std::reduce(ranks_per_host.begin(), own), *own, sender(),
                      [this](int rank, pid_t owner) { return required(crew_).monitor(rank).open_page(owner); });
    environment_[protocol::kAgentSocketVariable] = sessions_->socket_path();
  }

  /// Input, and word from other hosts, can arrive before this host's workers exist.
  void once_started(Callback work) {
    if (required(crew_).is_empty()) return until_started_.push_back(std::move(work));
    work();
  }

  void on(const wire::OutputCredit& credit) { required(crew_).window(credit.stream).credit(credit.bytes); }
  void on(wire::Input input) {
    once_started([this, input = std::move(input)] {
      required(crew_).worker(required(job_).stdin_rank).give_input(input.bytes);
    });
  }
  void on(const wire::FenceDone& done) {
    if (done.name.empty()) return required(pmix_).handle(done);
    required(sessions_).handle(done);
  }
  void on(const protocol::StoreEntry& entry) { required(sessions_).handle(entry); }
  void on(const wire::Departure& departure) {
    once_started([this, departure] { required(sessions_).handle(departure); });
  }
  void on(const wire::FetchRequest& request) {
    once_started([this, request] { required(pmix_).handle(request); });
  }
  void on(const wire::FetchReply& reply) { required(pmix_).handle(reply); }
  void on(const wire::End& ending) { end(ending.how); }

  void on(const wire::DriverPulse& pulse) { driver_.heard(pulse); }
  void on(const wire::Survey& survey) { required(crew_).survey(survey.id); }
  void on(const wire::StackRequest& request) { required(crew_).dump_stacks(request, environment_); }
  void on(const wire::Forward& forward) {
    once_started([this, forward] { required(crew_).forward(forward.signal); });
  }

  void send_for_pmix(wire::ToDriver message) {
    if (auto* aborted = std::get_if<wire::RankAborted>(&message)) {
      aborted->last_errors = required(crew_).worker(aborted->rank).last_errors();
    } else if (const auto* begun = std::get_if<wire::MpiBegun>(&message)) {
      required(crew_).set_inside_mpi(begun->rank, true);
    }
    send(message);
  }

  void send(const wire::ToDriver& message) { driver_.send(message); }

  SendToDriver sender() {
    return [this](const wire::ToDriver& message) { send(message); };
  }

  /// Work that may create files in the job's folders, which are not removed under it.
  void prepare(std::function<Callback()> work) {
    ++preparations_;
    mailbox_.offload([this, home = mailbox_.sender(), work = std::move(work)]() -> Callback {
      const std::shared_ptr<void> on_return(nullptr, [&](void*) {
        home.post([this] {
          --preparations_;
          leave_when_clear();
        });
      });
      return work();
    });
  }

  void on_driver_lost() {
    mailbox_.post([this] {
      // Workers that are saving a checkpoint must not block on output that nobody will read.
      if (crew_) crew_->widen_windows(std::size_t{1} << 50);
      end(wire::Ending::stop);
    });
  }

  void fail(const std::string& reason, wire::Ending how) {
    send(wire::AgentFailed{reason});
    end(how);
  }

  void end(wire::Ending how) {
    probes_.reset();
    if (!stopper_) {
      stopper_.emplace(loop_, crew_ ? crew_->begin_ending() : std::set<pid_t>(), job_ ? job_->grace_seconds : 0,
                       [this](bool empty) {
                         tree_is_empty_ = empty;
                         leave_when_clear();
                       });
    }
    stopper_->end(how);
  }

  void leave_when_clear() {
    if (!tree_is_empty_ || preparations_ > 0 || leaving_) return;
    if (crew_) crew_->finish();
    folders_.remove();
    if (*tree_is_empty_) send(wire::Farewell{});
    leaving_ = true;
    driver_.close([this] { loop_.stop(); });
  }

  const JobFolders& folders_;
  EventLoop loop_;
  Mailbox mailbox_{loop_};
  ChildReaper reaper_{loop_, [this] {
                        if (stopper_) stopper_->check();
                      }};
  SignalWatch signals_{loop_, {SIGTERM, SIGINT, SIGHUP}, [this](int number) {
                         fail("its agent got " + signal_name(number), wire::Ending::stop);
                       }};
  DriverLink driver_;
  FdReader guardian_;

  std::optional<wire::JobSetup> job_;
  std::optional<wire::HostSetup> host_;
  std::optional<wire::JobMap> map_;
  std::optional<wire::Launch> launch_;
  Environment environment_;
  std::string folder_;
  std::optional<HostTraits> traits_;
  std::vector<std::vector<int>> domains_;
  std::optional<Probes> probes_;
  std::optional<PortReservation> master_port_;
  std::optional<PmixServer> pmix_;
  std::optional<SessionServer> sessions_;
  int preparations_ = 0;

  std::optional<Crew> crew_;
  std::vector<Callback> until_started_;

  std::optional<TreeStopper> stopper_;
  std::optional<bool> tree_is_empty_;  ///< Set once the stopper is done.
  bool leaving_ = false;
};

}  // namespace

void run_agent(const JobFolders& folders, UniqueFd guardian_lifeline) {
  become_subreaper();
  raise_descriptor_limit();
  Agent agent(folders, std::move(guardian_lifeline));
  agent.run();
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace hvdrun
