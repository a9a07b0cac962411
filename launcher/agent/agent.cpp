#include "launcher/agent/agent.hpp"

#include <fmt/core.h>

#include <csignal>
#include <cstdlib>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/agent/driver_link.hpp"
#include "launcher/agent/host_inspection.hpp"
#include "launcher/agent/monitor/warning_relay.hpp"
#include "launcher/agent/probes.hpp"
#include "launcher/agent/rendezvous/rank_service.hpp"
#include "launcher/agent/workers/process_tree.hpp"
#include "launcher/os/port_reservation.hpp"
#include "launcher/os/resource_limits.hpp"
#include "launcher/os/system.hpp"

namespace hvdrun {
namespace {

using protocol::ProtocolError;

template <class T>
T& required(std::optional<T>& part) {
  if (!part) throw ProtocolError("a message came out of turn");
  return *part;
}

class Agent : NonMovable {
 public:
  Agent(const JobDirectories& directories, UniqueFd guardian_lifeline)
      : directories_(directories),
        driver_(
            loop_,
            {.received =
                 [this](wire::ToAgent message) { std::visit([this](auto& kind) { on(std::move(kind)); }, message); },
             .garbled = [this](const std::string& why) { fail("its agent failed: " + why, wire::Ending::stop); },
             .lost = [this] { on_driver_lost(); },
             .keepalive_due = [this] { keepalive(); }}),
        guardian_(
            loop_, std::move(guardian_lifeline),
            [this](std::string_view signals) {
              for (const char signal : signals) warnings_.guardian_got(signal);
            },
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
    driver_.watch(job.keepalive_seconds, job.driver_timeout);
  }

  void keepalive() {
    wire::AgentKeepalive keepalive{monotonic_seconds()};
    if (ranks_) ranks_->local_workers().add_to(keepalive);
    send(keepalive);
    // PMIx only stops accepting connections then, and the ranks would wait for ever.
    if (!stopper_ && is_out_of_descriptors()) fail("its agent failed: " + error_text(EMFILE), wire::Ending::stop);
  }

  void on(wire::HostSetup setup) {
    if (host_) throw ProtocolError("a second host");
    const wire::JobSetup& job = required(job_);
    const wire::HostSetup& host = host_.emplace(std::move(setup));
    const Environment environment = base_environment(read_environment(), current_account().name, job, host);
    ::setenv("HWLOC_COMPONENTS", hwloc_components_, 0);
    ranks_.emplace(RankService::Context{loop_, reaper_, directories_, job, host, sender(),
                                        [this](std::function<Callback()> work) { prepare(std::move(work)); }},
                   environment);
    if (!job.probe_secret.empty()) open_probes();
    if (host.host == 0 || job.can_recover) master_port_ = std::make_unique<PortReservation>();
    mailbox_.offload([this, &job, &host, environment]() -> Callback {
      return [this, report = inspect_host(job, host, environment)] { on_inspected(report); };
    });
  }

  void on_inspected(wire::HostReport report) {
    if (stopper_) return;
    report.probe_port = probes_ ? probes_->port() : 0;
    report.master_port = master_port_ ? master_port_->port() : 0;
    send(report);
    // This overlaps with the driver's wait for the other hosts.
    if (report.obstacle == wire::Obstacle::none && !required(job_).command.empty())
      required(ranks_).get_ready(report.directory);
  }

  Probes& open_probes() {
    return probes_ ? *probes_ : probes_.emplace(loop_, required(job_).probe_secret, required(host_).host, sender());
  }
  void on(const wire::OpenProbes& /*open*/) { send(wire::ProbesOpen{open_probes().port()}); }
  void on(const wire::Probe& probe) {
    if (!stopper_) required(probes_).run(probe);
  }
  void on(const wire::CloseProbes& /*close*/) { probes_.reset(); }

  /// Kept until the Launch, which may come in another read: in between, the old generation's ranks can still speak.
  void on(wire::JobMap map) { map_ = std::move(map); }
  void on(wire::Launch launch) {
    // Reserved while the last is still held, so that it differs.
    master_port_ = required(job_).can_recover ? std::make_unique<PortReservation>() : nullptr;
    // So that the driver knows which commits came before this generation.
    if (required(map_).generation > 0) keepalive();
    send(wire::Entered{required(map_).generation, master_port_ ? master_port_->port() : std::uint16_t{0}});
    required(ranks_).local_workers().begin_launch(required(map_), launch);
    required(ranks_).launch(required(map_), std::move(launch));
  }

  void on(const wire::End& ending) { end(ending.how); }
  void on(const wire::DriverKeepalive& keepalive) { driver_.heard(keepalive); }
  template <class Message>
  void on(Message message) {
    required(ranks_).on(std::move(message));
  }

  void send(const wire::ToDriver& message) { driver_.send(message); }

  SendToDriver sender() {
    return [this](const wire::ToDriver& message) { send(message); };
  }

  /// Work that may create files in the job's directories, which are not removed under it.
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
      if (ranks_) ranks_->local_workers().widen_windows(std::int64_t{1} << 50);
      end(wire::Ending::stop);
    });
  }

  void fail(const std::string& reason, wire::Ending how) {
    send(wire::AgentFailed{with_descriptor_limit(reason)});
    end(how);
  }

  void end(wire::Ending how) {
    probes_.reset();
    spare_descriptors_.reset();
    if (!stopper_) {
      stopper_.emplace(loop_, ranks_ ? ranks_->begin_ending() : std::set<pid_t>(), TreeStopper::Scope::all,
                       job_ ? job_->grace_seconds : 0, [this](bool empty) {
                         tree_is_empty_ = empty;
                         leave_when_clear();
                       });
    }
    if (how == wire::Ending::interrupt && ranks_) stopper_->interrupt(ranks_->local_workers().main_processes());
    stopper_->end(how);
    if (ranks_) ranks_->turn_away_dismissed();
  }

  void leave_when_clear() {
    if (!tree_is_empty_ || preparations_ > 0 || leaving_) return;
    if (ranks_) ranks_->local_workers().finish();
    directories_.remove();
    if (*tree_is_empty_) send(wire::ShutdownDone{});
    leaving_ = true;
    driver_.close([this] { loop_.stop(); });
  }

  const JobDirectories& directories_;
  const char* const hwloc_components_ = hwloc_components("/");
  EventLoop loop_;
  Mailbox mailbox_{loop_};
  ChildReaper reaper_{loop_, [this] {
                        if (ranks_) ranks_->local_workers().check_retirements();
                        if (stopper_) stopper_->check();
                      }};
  SignalWatch signals_{loop_, {SIGTERM, SIGINT, SIGHUP, SIGQUIT}, [this](int number) {
                         fail("its agent got " + signal_name(number),
                              number == SIGINT ? wire::Ending::interrupt : wire::Ending::stop);
                       }};
  WarningRelay warnings_{loop_, [this](int number) {
                           if (ranks_) ranks_->on(wire::Forward{number});
                         }};
  /// Given up for the end, which reads /proc and must work at the limit on open files too.
  std::optional<std::array<Pipe, 2>> spare_descriptors_{std::in_place};
  DriverLink driver_;
  FdReader guardian_;

  std::optional<wire::JobSetup> job_;
  std::optional<wire::HostSetup> host_;
  std::optional<wire::JobMap> map_;
  std::optional<Probes> probes_;
  std::unique_ptr<PortReservation> master_port_;
  std::optional<RankService> ranks_;
  int preparations_ = 0;

  std::optional<TreeStopper> stopper_;
  std::optional<bool> tree_is_empty_;  ///< Set once the stopper is done.
  bool leaving_ = false;
};

}  // namespace

void run_agent(const JobDirectories& directories, UniqueFd guardian_lifeline) {
  become_subreaper();
  raise_descriptor_limit();
  Agent agent(directories, std::move(guardian_lifeline));
  agent.run();
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace hvdrun
