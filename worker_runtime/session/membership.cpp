#include "worker_runtime/session/membership.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <future>
#include <hvd/error.hpp>
#include <numeric>

#include "common/text.hpp"
#include "worker_runtime/rendezvous/launcher_variables.hpp"

namespace hvd::detail {
namespace {

using common::Environment;

constexpr std::string_view kArrivalLabel = "the start of hvd::Session";
/// Connecting takes seconds on a large or busy cluster, which is no stall.
constexpr std::int64_t kConnectingAllowanceNs = 10'000'000'000;

GroupContext context_from(const Environment& variables) {
  const Tunables tunables = read_tunables(variables);
  return {.tunables = tunables,
          .log = Log(tunables.log_level, tunables.log_time),
          .resources = {.oversubscribed = common::lookup(variables, "OMPI_MCA_mpi_oversubscribe") == "1"},
          .host = own_host(variables)};
}

std::string left_key(int rank) { return fmt::format("left/{}", rank); }

}  // namespace

Membership::Membership(const std::optional<StoreJob>& job, std::shared_ptr<ProgressWriter> progress_writer,
                       bool planned)
    : context_(context_from(common::read_environment())), progress_writer_(std::move(progress_writer)) {
  const Environment variables = common::read_environment();
  const int worker = worker_number(variables);
  const protocol::FromWorker opening = progress_writer_ ? protocol::FromWorker(protocol::Rejoin{worker, planned})
                                                        : protocol::Hello{protocol::kWorkerProtocolVersion, worker};
  try {
    rendezvous_.emplace(job, variables, opening);
    join(variables);
  } catch (const PeerLostError&) {
    if (progress_writer_) progress_writer_->note_peer_lost(kArrivalLabel, "", false);
    close();
    throw;
  } catch (...) {
    close();
    throw;
  }
}

void Membership::join(const Environment& variables) {
  const bool is_first_generation = !progress_writer_;
  start_progress();
  if (is_first_generation) start_timeline();
  std::optional<PublishedWait> waiting(std::in_place, world_.progress_writer(), kArrivalLabel, false);
  const BackendKind backend = rendezvous_->wait_for_peers(world_.interruption());
  waiting.emplace(world_.progress_writer(), "the set-up of the connections", false, kConnectingAllowanceNs);
  context_.resources.backend_name = common::upper_case(name_of(backend));
  open_world(rendezvous_->connect({.timeout_seconds = context_.tunables.gloo_timeout_seconds,
                                   .threads_disabled = context_.tunables.mpi_threads_disabled,
                                   .oversubscribed = context_.resources.oversubscribed},
                                  world_.interruption()),
             variables);
  backend_info_ = {std::string(name_of(backend)), library_ && library_->is_thread_safe()};
  if (agent() == nullptr) watch_without_agent();
  const Topology& topology = world_.topology();
  log().write(LogLevel::info,
              fmt::format("joined as rank {} of {}, {}", topology.rank, topology.size,
                          backend == BackendKind::solo ? "alone" : fmt::format("through {}", name_of(backend))));
}

/// The program may have set the variable itself.
void Membership::start_timeline() try {
  const Tunables& tunables = context_.tunables;
  if (tunables.timeline.empty() || (tunables.timeline == "DYNAMIC" && agent() == nullptr)) return;
  timeline_recorder().switch_timeline(tunables.timeline == "DYNAMIC" ? "" : tunables.timeline, tunables.mark_cycles);
} catch (const UsageError& error) {
  log().write(LogLevel::warning, fmt::format("HOROVOD_TIMELINE is set, but {}", error.what()));
}

Recorder& Membership::timeline_recorder() {
  if (agent() == nullptr) throw UsageError("a timeline needs ranks that hvdrun has started");
  Recorder* recorder = progress_writer_->recorder();
  if (recorder == nullptr || !recorder->wants_spans())
    throw UsageError("a timeline needs HOROVOD_TIMELINE=DYNAMIC, or a path there, before the session starts");
  return *recorder;
}

void Membership::switch_timeline(const std::string& path, bool mark_cycles) {
  timeline_recorder().switch_timeline(path, mark_cycles);
  agent()->flush_timeline(world_.interruption());
}

void Membership::start_progress() {
  AgentLink* link = agent();
  if (link == nullptr) {
    progress_writer_ = std::make_shared<ProgressWriter>(common::UniqueFd());
    return world_.publish_progress(*progress_writer_);
  }
  welcome_ = link->welcome();
  context_.resources = {welcome_.shared_memory_directory, welcome_.oversubscribed};
  context_.generation = welcome_.generation;
  if (!progress_writer_) progress_writer_ = std::make_shared<ProgressWriter>(link->page_file(), link->trace_file());
  if (Recorder* recorder = progress_writer_->recorder()) recorder->set_rank(welcome_.rank);
  progress_writer_->begin_generation();
  world_.publish_progress(*progress_writer_);
  link->listen({std::bind_front(&Membership::on_departure, this), [this](const std::string& reason) {
                  sets_.for_each_group([&](Group& group) { group.interruption().raise(reason); });
                }});
}

void Membership::open_world(BackendWorld world, const Environment& variables) {
  library_ = std::move(world.library);
  if (library_) {
    library_->before_finalize([this] {
      leave();
      close();
    });
    context_.background_threads = library_->allows_background_thread();
  }
  context_.hosts = std::move(world.hosts);
  const Topology topology(context_.hosts, world.backend->rank());
  context_.gpu = std::make_shared<RankGpu>(gpu_index(variables, topology.local_rank), context_.host);
  if (agent() == nullptr)
    context_.resources.oversubscribed |= std::ssize(topology.local_ranks()) > ::sysconf(_SC_NPROCESSORS_ONLN);
  if (rendezvous_->store() != nullptr) context_.has_left = std::bind_front(&Membership::has_left, this);
  world.backend->broadcast(std::as_writable_bytes(std::span(&context_.tunables.shared, 1)), 0);
  std::vector<int> everyone(topology.size);
  std::iota(everyone.begin(), everyone.end(), 0);
  world_.set_members(std::move(everyone));
  world_.open(std::move(world.backend), context_);
}

void Membership::watch_without_agent() {
  const Topology& topology = world_.topology();
  if (topology.size == 1) return;
  if (context_.tunables.stall_check)
    stall_warner_.emplace(progress_writer().page(), topology.rank, context_.tunables.stall_warning_seconds, log());
  if (rendezvous_->store() != nullptr)
    connection_monitor_.emplace(world_.backend(), std::bind_front(&Membership::on_departure, this));
}

void Membership::on_departure(int rank, bool grace_expired) {
  progress_writer().note_gone(rank);
  sets_.for_each_group([&](Group& group) { group.on_departure(rank, grace_expired); });
}

bool Membership::has_left(int rank) try {
  Interruption none;
  return rendezvous_->store()->get(left_key(rank), std::chrono::milliseconds(0), none).has_value();
} catch (const Error&) {
  // The store has gone with the job, or with a rank, and the waits are interrupted for that.
  return false;
}

void Membership::keep_library() {
  if (library_) library_->keep_until_exit();
}

void Membership::throw_dropped_errors() {
  for (Engine* engine : sets_.engines()) engine->errors().throw_if_kept();
}

void Membership::leave() noexcept {
  const bool had_left = has_left_.exchange(true);
  if (had_left) return;
  try {
    leave_groups();
  } catch (const std::exception& error) {
    log().write(LogLevel::info, std::string("leaving alone: ") + error.what());
  }
}

void Membership::leave_groups() {
  const std::vector<Engine*> engines = sets_.engines();
  for (Engine* engine : engines) engine->stop_point_to_point();
  // A peer that waits in a send or a recv comes to no round.
  if (KeyValueStore* store = rendezvous_->store()) store->put(left_key(world_.topology().rank), "1");
  // All at once: a peer may be waiting in any of them.
  std::vector<OperationPtr> leaves;
  leaves.reserve(engines.size());
  for (Engine* engine : engines) leaves.push_back(engine->leave());
  // Without background threads the sets need helpers. The program is in here, so their calls meet none of its own.
  std::vector<std::future<void>> helpers;
  for (std::size_t i = 1; !context_.background_threads && i < leaves.size(); ++i)
    helpers.push_back(std::async(std::launch::async, [own = leaves[i]] { own->engine->wait(*own); }));
  bool is_synchronized = true;
  for (const OperationPtr& own : leaves) {
    own->engine->wait(*own);
    is_synchronized &= own->engine->is_synchronized();
  }
  if (!is_synchronized) return;
  // Closing a connection discards what is still on its way, so every rank must be through first.
  const PublishedWait leaving(world_.progress_writer(), "the end of hvd::Session", true);
  if (agent() != nullptr) {
    agent_barrier("leave");
    agent()->goodbye();
  } else if (connection_monitor_) {
    world_.backend().barrier();
  }
  left_with_peers_ = true;
}

void Membership::abort(const std::string& reason) {
  has_left_ = true;
  for (Engine* engine : sets_.engines()) engine->errors().forget();
  sets_.for_each_group([&](Group& group) {
    group.interruption().raise("the session was aborted: " + reason, Interruption::Cause::aborted);
  });
  const std::lock_guard lock(closing_);
  if (!rendezvous_) return;
  if (agent() != nullptr) return agent()->disconnect();
  world_.backend().disconnect();
}

void Membership::close() {
  if (library_ && !left_with_peers_) library_->abandon();
  sets_.close_all();
  stall_warner_.reset();
  connection_monitor_.reset();
  {
    const std::lock_guard lock(closing_);
    world_.close();
    rendezvous_.reset();
  }
  world_.withdraw_progress();
  library_.reset();
}

void Membership::agent_barrier(const std::string& name) {
  std::function<void()> make_progress;
  if (library_) make_progress = [this] { world_.backend().make_progress(); };
  agent()->barrier(name, world_.interruption(), make_progress);
}

std::shared_ptr<protocol::CommitStore> Membership::commit_store() {
  if (!commit_store_) {
    commit_store_ = std::make_shared<protocol::CommitStore>(agent() != nullptr ? agent()->take_store_files()
                                                                               : protocol::create_store_files());
  }
  return commit_store_;
}

protocol::CommitAnswer Membership::find_commit(const protocol::CommitQuery& query) {
  return agent() != nullptr ? agent()->find_commit(query, world_.interruption()) : protocol::CommitAnswer{};
}

void Membership::fetch_part(protocol::Stamp stamp, int part, Bytes bytes) {
  agent()->fetch_part(stamp, part, bytes, world_.interruption());
}

void Membership::announce_run(bool can_be_kept) {
  if (agent() == nullptr) return;
  // A set that was made before the run would be gone after a change. A new rank would make the calls that came before
  // the run, and nobody would answer them.
  const bool can_shrink = can_be_kept && !library_ && !sets_.has_had_any();
  agent()->announce_run({can_shrink, can_shrink && !welcome_.had_elastic_run && !world_.engine().has_been_used()});
  if (welcome_.had_elastic_run && can_recover() && welcome_.rank == 0) {
    log().write(LogLevel::warning,
                "this is not the rank's first program with elastic::run, so its commits will be lost "
                "if all ranks are started anew. Give each such program a job of its own");
  }
}

void Membership::launcher_barrier(std::string_view name) {
  if (agent() == nullptr) return;
  // The program's own operations may still be pending, and own the world's progress writer.
  constexpr int kBarrierGroup = -1;
  GroupProgressWriter own_writer(*progress_writer_, kBarrierGroup);
  const PublishedWait waiting(own_writer, "elastic::run", true);
  const RecordedWait recorded(progress_writer_->recorder(), "elastic::run");
  agent_barrier(std::string(name));
}

std::unique_ptr<Membership> Membership::rejoin(bool planned) {
  has_left_ = true;
  for (Engine* engine : sets_.engines()) engine->errors().forget();
  if (agent() != nullptr) agent()->goodbye();
  if (library_) {
    // The backend cannot start again, so this process waits to be replaced.
    const Environment variables = common::read_environment();
    const AgentLink last(variables.at(protocol::kAgentSocketVariable),
                         protocol::Rejoin{worker_number(variables), planned}, false);
    throw Error("a process cannot join a second generation through " + context_.resources.backend_name);
  }
  close();
  commit_store_.reset();
  return std::unique_ptr<Membership>(new Membership(std::nullopt, progress_writer_, planned));
}

}  // namespace hvd::detail
