#include "launcher/agent/agent.hpp"

#include <fmt/core.h>

#include <csignal>
#include <cstdlib>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/agent/driver_link.hpp"
#include "launcher/agent/host_inspection.hpp"
#include "launcher/agent/measuring/host_speed.hpp"
#include "launcher/agent/monitor/warning_relay.hpp"
#include "launcher/agent/probes.hpp"
#include "launcher/agent/rank_service.hpp"
#include "launcher/agent/shutdown.hpp"
#include "launcher/agent/software_check.hpp"
#include "launcher/agent/sync/sync_receiver.hpp"
#include "launcher/agent/workers/process_tree.hpp"
#include "launcher/os/expiry.hpp"
#include "launcher/os/port_reservation.hpp"
#include "launcher/os/resource_limits.hpp"
#include "launcher/os/system.hpp"

namespace hvdrun {
namespace {

using protocol::ProtocolError;

/// Kubernetes and the clouds give a machine 30 s at least.
constexpr std::chrono::seconds kTimeToLeave{25};

/// Of an optional or a pointer.
auto& required(auto& part) {
  if (!part) throw ProtocolError("a message came out of turn");
  return *part;
}

/// If this agent is a copy that hvdrun has sent, keeps it from expiring, and removes the copies that have.
std::unique_ptr<Lease> lease_cached_copy(EventLoop& loop) {
  const std::filesystem::path copy = std::filesystem::path(program_directory()).parent_path();
  if (::access((copy / "sent-by-hvdrun").c_str(), F_OK) != 0) return nullptr;
  return std::make_unique<Lease>(loop, copy, [copy] {
    remove_expired(copy.parent_path(), kCacheLifetime, [](const std::string& name) {
      // The user may have moved this copy among other files.
      return !name.starts_with("new.") &&
             (name.size() != 32 || name.find_first_not_of("0123456789abcdef") != std::string::npos);
    });
  });
}

class Agent : NonMovable {
 public:
  Agent(const JobDirectories& directories, UniqueFd guardian_pipe)
      : directories_(directories),
        driver_(
            loop_,
            {.received =
                 [this](wire::ToAgent message) { std::visit([this](auto& kind) { on(std::move(kind)); }, message); },
             .protocol_error = [this](const std::string& why) { fail("its agent failed: " + why, wire::Ending::stop); },
             .lost = [this] { on_driver_lost(); },
             .keepalive_due = [this] { keepalive(); }}),
        guardian_(
            loop_, std::move(guardian_pipe),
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
    job_ = std::move(setup);
    driver_.watch(job_->keepalive_seconds, job_->driver_timeout);
  }

  void keepalive() {
    wire::AgentKeepalive keepalive{monotonic_seconds()};
    if (ranks_) ranks_->add_to(keepalive);
    send(keepalive);
    // Out of descriptors, PMIx silently stops accepting connections, and the ranks would wait for ever.
    if (!shutdown_.has_begun() && is_out_of_descriptors())
      fail("its agent failed: " + error_text(EMFILE), wire::Ending::stop);
  }

  void on(const wire::HostSetup& host) {
    if (context_) throw ProtocolError("a second host");
    const wire::JobSetup& job = required(job_);
    context_.emplace(AgentContext{loop_, reaper_, directories_, job, host, sender(),
                                  [this](std::function<Callback()> work) { shutdown_.offload(std::move(work)); }});
    const Account account = current_account();
    const Environment environment = base_environment(read_environment(), account.name, job, host);
    if (job.serves_mpi) ::setenv("HWLOC_COMPONENTS", hwloc_components("/"), 0);
    // These load X11 and ICU, which takes a fifth of the agent's start. hwloc has an XML writer of its own.
    ::setenv("HWLOC_PLUGINS_BLACKLIST", "hwloc_gl,hwloc_xml_libxml", 0);
    ranks_.emplace(*context_, environment);
    if (!job.probe_secret.empty()) open_probes();
    if (host.host == 0 || job.can_recover) master_port_ = std::make_unique<PortReservation>();
    cached_copy_ = lease_cached_copy(loop_);
    JobCommand command{job.command, environment,
                       host.directory.starts_with('~') ? account.home + host.directory.substr(1) : host.directory};
    if (!snapshot_) return inspect(std::move(command), "");
    sync_.emplace(*context_, *std::exchange(snapshot_, {}), std::move(command),
                  [this](JobCommand relocated, const std::string& error) { inspect(std::move(relocated), error); });
    shutdown_.before_confirming([this](Callback done) { sync_.value().close(std::move(done)); });
  }

  void on(wire::Snapshot snapshot) { snapshot_ = std::move(snapshot); }
  void on(wire::FileData data) { required(sync_).on(std::move(data)); }

  void inspect(JobCommand command, const std::string& sync_error) {
    mailbox_.offload([this, &context = required(context_), command = std::move(command), sync_error]() -> Callback {
      Inspection inspection = inspect_host(context.job, context.host, command);
      if (!sync_error.empty()) {
        inspection.report.host_error = wire::HostError::other;
        inspection.report.host_error_text = sync_error;
      }
      return [this, inspection] { on_inspected(inspection); };
    });
  }

  void on_inspected(const Inspection& inspection) {
    if (shutdown_.has_begun()) return;
    if (required(job_).check_only) {
      software_check_.emplace(required(context_), inspection.command, inspection.python,
                              [this, report = inspection.report](wire::SoftwareVersions versions) mutable {
                                report.software = std::move(versions);
                                send_report(report);
                              });
      return;
    }
    PmixService* pmix = required(ranks_).pmix();
    if (pmix == nullptr || inspection.pmix == nullptr || inspection.report.host_error != wire::HostError::none)
      return report_and_prepare(inspection);
    shutdown_.offload([this, pmix, opened = inspection]() mutable -> Callback {
      opened.report.mpi_error = pmix->open(*opened.pmix);
      return [this, opened] { report_and_prepare(opened); };
    });
  }

  void report_and_prepare(const Inspection& inspection) {
    if (shutdown_.has_begun()) return;
    send_report(inspection.report);
    // This overlaps with the driver's wait for the other hosts.
    if (inspection.report.host_error == wire::HostError::none)
      required(ranks_).prepare(inspection.report, inspection.command);
  }

  void send_report(wire::HostReport report) {
    usable_cores_ = report.usable_cores;
    report.probe_port = probes_ ? probes_->port() : 0;
    report.master_port = master_port_ ? master_port_->port() : 0;
    send(report);
  }

  Probes& open_probes() {
    if (!probes_) probes_.emplace(loop_, required(job_), required(context_).host.host, sender());
    return *probes_;
  }

  void on(const wire::OpenProbes& /*open*/) { send(wire::ProbesOpen{open_probes().port()}); }
  void on(const wire::Probe& probe) {
    if (!shutdown_.has_begun()) required(probes_).run(probe);
  }
  void on(const wire::MeasureHost& /*measure*/) {
    mailbox_.offload([this, cores = usable_cores_]() -> Callback {
      return [this, measured = measure_host(cores)] { send(measured); };
    });
  }
  void on(const wire::CloseProbes& /*close*/) { probes_.reset(); }

  /// Only stored: the old generation stays current until the Launch, which may come in another read.
  void on(wire::JobMap map) { map_ = std::make_shared<const wire::JobMap>(std::move(map)); }
  void on(wire::Launch launch) {
    if (required(job_).has_checkpoints && !launched_ && !shutdown_.has_begun())
      shutdown_.before_confirming(
          [this](Callback done) { required(ranks_).commit_server().hand_over(std::move(done)); });
    launched_ = true;
    launched_port_ =
        std::exchange(master_port_, required(job_).can_recover ? std::make_unique<PortReservation>() : nullptr);
    // So that the driver knows which commits came before this generation.
    if (required(map_).generation > 0) keepalive();
    send(wire::LaunchConfirmed{required(map_).generation, master_port_ ? master_port_->port() : std::uint16_t{0}});
    required(ranks_).launch(map_, std::move(launch));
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

  void on_driver_lost() {
    mailbox_.post([this] {
      // Workers that are saving a checkpoint must not block on output that nobody will read.
      if (ranks_) ranks_->workers().output_windows().widen(std::int64_t{1} << 50);
      if (ranks_) ranks_->commit_server().driver_lost();
      end(wire::Ending::stop);
    });
  }

  /// SIGTERM is how a spot machine or a drained pod is told to go. The driver closes the link once the host is free.
  void on_signal(int number) {
    const auto stop = [this, number] {
      fail("its agent got " + signal_name(number), number == SIGINT ? wire::Ending::interrupt : wire::Ending::stop);
    };
    const bool has_state = ranks_ && required(job_).is_elastic && ranks_->has_commits();
    if (number != SIGTERM || !has_state || shutdown_.has_begun()) return stop();
    // Whoever signals all of a host's processes reaches this one through its guardian too.
    if (leaving_.pending()) return;
    send(wire::HostLeaving{});
    leaving_.after(kTimeToLeave, stop);
  }

  void fail(const std::string& reason, wire::Ending how) {
    send(wire::AgentFailed{with_descriptor_limit(reason)});
    end(how);
  }

  void end(wire::Ending how) {
    probes_.reset();
    shutdown_.begin(how, ranks_ ? &*ranks_ : nullptr, job_ ? job_->grace_seconds : 0);
  }

  const JobDirectories& directories_;
  EventLoop loop_;
  Mailbox mailbox_{loop_};
  ChildReaper reaper_{loop_, [this] {
                        if (ranks_) ranks_->workers().check_retirements();
                        shutdown_.check_processes();
                      }};
  SignalWatch signals_{loop_, {SIGTERM, SIGINT, SIGHUP, SIGQUIT}, [this](int number) { on_signal(number); }};
  WarningRelay warnings_{loop_, [this](int number) {
                           if (ranks_) ranks_->on(wire::ForwardSignal{number});
                         }};
  DriverLink driver_;
  Shutdown shutdown_{loop_, directories_, driver_};
  FdReader guardian_;
  Timer leaving_{loop_};
  bool launched_ = false;
  int usable_cores_ = 1;

  std::optional<wire::JobSetup> job_;
  std::optional<AgentContext> context_;
  SharedJobMap map_;
  std::optional<Probes> probes_;
  std::unique_ptr<PortReservation> master_port_;    ///< For the next generation.
  std::unique_ptr<PortReservation> launched_port_;  ///< Held, so that no other job takes it while rank 0 starts.
  std::optional<RankService> ranks_;
  std::unique_ptr<Lease> cached_copy_;
  std::optional<wire::Snapshot> snapshot_;  ///< Until the host's set-up.
  std::optional<SyncReceiver> sync_;
  std::optional<SoftwareCheck> software_check_;
};

}  // namespace

void run_agent(const JobDirectories& directories, UniqueFd guardian_pipe) {
  become_subreaper(directories.temporary());
  raise_descriptor_limit();
  Agent agent(directories, std::move(guardian_pipe));
  agent.run();
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace hvdrun
