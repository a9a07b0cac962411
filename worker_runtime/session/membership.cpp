#include "worker_runtime/session/membership.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <hvd/error.hpp>
#include <numeric>

#include "common/text.hpp"
#include "worker_runtime/backends/gloo/gloo_backend.hpp"
#include "worker_runtime/session/launch_variables.hpp"

namespace hvd::detail {
namespace {

using common::Environment;
using common::lookup;

constexpr std::string_view kArrivalLabel = "the start of hvd::Session";
/// MPI_Init and Gloo's mesh take seconds on a large or busy cluster, which is no stall.
constexpr std::int64_t kConnectingAllowanceNs = 10'000'000'000;

GroupContext context_from(const Environment& variables) {
  const Tunables tunables = read_tunables(variables);
  return {.tunables = tunables,
          .log = Log(tunables.log_level, tunables.log_time),
          .resources = {.oversubscribed = lookup(variables, "OMPI_MCA_mpi_oversubscribe") == "1"},
          .host = own_host(variables)};
}

}  // namespace

Membership::Membership(std::shared_ptr<ProgressWriter> former_board, bool planned)
    : context_(context_from(common::read_environment())), progress_writer_(std::move(former_board)) {
  try {
    join_job(common::read_environment(), planned);
  } catch (const PeerLostError&) {
    if (progress_writer_) progress_writer_->note_peer_lost(kArrivalLabel, "", false);
    shut_down();
    throw;
  } catch (...) {
    shut_down();
    throw;
  }
}

Membership::~Membership() { shut_down(); }

void Membership::join_job(const Environment& variables, bool planned) {
  const bool has_agent = started_by_agent(variables);
  const bool uses_gloo =
      has_agent && common::lower_case(lookup(variables, "HOROVOD_CONTROLLER").value_or("")) == "gloo";
  const bool uses_mpi = !uses_gloo && mpi_is_wanted();
  if (uses_mpi) check_mpi_can_start();
  if (!uses_gloo && !uses_mpi) refuse_unknown_launcher(variables);

  if (has_agent) {
    meet_peers(variables, planned);
  } else {
    progress_writer_ = std::make_shared<ProgressWriter>(common::UniqueFd());
    world_.show_on(*progress_writer_, protocol::kWorldGroup);
  }

  const ShownWait connecting(world_.progress_writer(), "the set-up of the connections", false, kConnectingAllowanceNs);
  std::unique_ptr<Backend> backend;
  if (uses_mpi) {
    const int ranks = common::parse_number<int>(lookup(variables, "OMPI_COMM_WORLD_SIZE").value_or("")).value_or(0);
    MpiWorld mpi = open_mpi_world({context_.tunables.mpi_threads_disabled, context_.resources.oversubscribed, ranks},
                                  world_.interruption());
    mpi_ = std::move(mpi.control);
    mpi_->before_finalize([this] {
      leave();
      shut_down();
    });
    context_.background_threads = mpi_->allows_background_thread();
    context_.hosts = std::move(mpi.hosts);
    backend = std::move(mpi.backend);
  } else if (uses_gloo) {
    backend = open_gloo(variables);
  } else {
    context_.hosts = {0};
    backend = make_solo_backend();
  }
  rank_ = backend->rank();
  if (uses_mpi || uses_gloo) context_.resources.backend_name = uses_mpi ? "MPI" : "GLOO";
  context_.gpu =
      std::make_shared<RankGpu>(gpu_index(variables, Topology(context_.hosts, rank_).local_rank), context_.host);
  context_.store = link_.get();
  context_.generation = welcome_.generation;
  backend->broadcast(std::as_writable_bytes(std::span(&context_.tunables.shared, 1)), 0);
  std::vector<int> everyone(backend->size());
  std::iota(everyone.begin(), everyone.end(), 0);
  world_.set_members(std::move(everyone));
  world_.open(std::move(backend), context_);
  if (!has_agent) do_without_agent();
  context_.log.write(LogLevel::info, fmt::format("joined as rank {} of {}, {}", rank_, world_.members().size(),
                                                 uses_mpi    ? "through MPI"
                                                 : uses_gloo ? "through Gloo"
                                                             : "alone"));
}

void Membership::do_without_agent() {
  if (context_.tunables.stall_check && world_.members().size() > 1) {
    stall_warner_.emplace(progress_writer().page(), rank_, context_.tunables.stall_warning_seconds, context_.log);
  }
  if (context_.tunables.wants_timeline && rank_ == 0) {
    context_.log.write(LogLevel::warning,
                       "HOROVOD_TIMELINE is set, but a timeline needs ranks that hvdrun has started");
  }
}

/// After this every rank is known to be on its way, so that connecting can have a time limit.
void Membership::meet_peers(const Environment& variables, bool planned) {
  const int worker = worker_number(variables);
  const protocol::FromWorker opening = progress_writer_ ? protocol::FromWorker(protocol::Rejoin{worker, planned})
                                                        : protocol::Hello{protocol::kWorkerProtocolVersion, worker};
  link_ = std::make_unique<AgentLink>(variables.at(protocol::kAgentSocketVariable), opening);
  welcome_ = link_->welcome();
  rank_ = welcome_.rank;
  context_.resources = {welcome_.shared_memory_directory, welcome_.oversubscribed};
  if (!progress_writer_) progress_writer_ = std::make_shared<ProgressWriter>(link_->page_file(), link_->trace_file());
  if (Recorder* recorder = progress_writer_->recorder()) recorder->set_rank(rank_);
  progress_writer_->begin_generation();
  world_.show_on(*progress_writer_, protocol::kWorldGroup);
  link_->listen({[this](int rank, bool due) { on_gone(rank, due); },
                 [this](const std::string& reason) { interrupt_all(reason); }});
  const ShownWait arriving(world_.progress_writer(), kArrivalLabel, false);
  link_->meet("arrive", world_.interruption());
}

std::unique_ptr<Backend> Membership::open_gloo(const Environment& variables) {
  const protocol::Welcome& welcome = welcome_;
  for (int host = 0; host < std::ssize(welcome.ranks_per_host); ++host) {
    context_.hosts.insert(context_.hosts.end(), welcome.ranks_per_host[host], host);
  }
  GlooSettings settings{.rank = rank_,
                        .size = static_cast<int>(context_.hosts.size()),
                        .address = welcome.address,
                        .timeout_seconds = context_.tunables.gloo_timeout_seconds};
  // An interface can have several addresses, so its name is used only if the user chose another than the agent did.
  for (const char* name : {"GLOO_SOCKET_IFNAME", "HOROVOD_GLOO_IFACE"}) {
    const auto interface = lookup(variables, name);
    if (interface && *interface != welcome.interface) settings.interface = common::split(*interface, ',').front();
  }
  return open_gloo_world(settings, *link_, world_.interruption());
}

void Membership::on_gone(int rank, bool due) {
  const std::string reason = fmt::format("rank {} has exited, or left its session, without taking part", rank);
  const auto tell = [&](Group& group) {
    group.note_gone(rank);
    due ? group.interruption().raise(reason) : group.interruption().announce();
  };
  progress_writer().note_gone(rank);
  tell(world_);
  const std::lock_guard lock(mutex_);
  for (Group& set : sets_) {
    if (std::binary_search(set.members().begin(), set.members().end(), rank)) tell(set);
  }
}

void Membership::interrupt_all(const std::string& reason) {
  world_.interruption().raise(reason);
  const std::lock_guard lock(mutex_);
  for (Group& set : sets_) set.interruption().raise(reason);
}

Group& Membership::add_set(std::vector<int> ranks) {
  world_.engine().dropped_error().throw_if_kept();
  std::sort(ranks.begin(), ranks.end());
  Group* added = nullptr;
  agree_on(Kind::add_set, ranks, fault_of_new_set(ranks), [&] {
    const bool is_member = std::binary_search(ranks.begin(), ranks.end(), rank_);
    {
      const std::lock_guard lock(mutex_);
      added = &sets_.emplace_back();
      added->set_members(ranks);
      if (world_.interruption().raised()) added->interruption().raise("a rank of the job has gone");
      if (is_member) added->show_on(progress_writer(), static_cast<int>(sets_.size()));
    }
    auto backend = world_.split_off(is_member ? ranks : std::vector<int>{}, added->interruption());
    if (is_member) added->open(std::move(backend), context_);
  });
  return *added;
}

std::string Membership::fault_of_new_set(const std::vector<int>& ranks) {
  const int size = static_cast<int>(world_.members().size());
  if (ranks.empty()) return "a process set needs at least one rank";
  if (ranks.front() < 0 || ranks.back() >= size) return fmt::format("the job's ranks are 0 to {}", size - 1);
  if (std::adjacent_find(ranks.begin(), ranks.end()) != ranks.end()) return "a rank is listed twice";
  const std::lock_guard lock(mutex_);
  const auto is_same = [&](const Group& set) { return !removed_.contains(&set) && set.members() == ranks; };
  return std::any_of(sets_.begin(), sets_.end(), is_same) ? "a process set with these ranks exists already" : "";
}

void Membership::remove_set(Group& set) {
  world_.engine().dropped_error().throw_if_kept();
  std::string fault = &set == &world_ ? "the world cannot be removed" : "";
  {
    const std::lock_guard lock(mutex_);
    if (removed_.contains(&set)) fault = "this process set has been removed already";
  }
  agree_on(Kind::remove_set, set.members(), fault, {});
  {
    const std::lock_guard lock(mutex_);
    removed_.insert(&set);
  }
  if (set.included()) set.engine().wait(*set.engine().leave());
  // Closing a connection discards what is still on its way, so every member must be through first.
  agree_on(Kind::remove_set, set.members(), "", {});
  set.shut_down();
  if (set.included()) set.engine().dropped_error().throw_if_kept();
}

std::vector<Engine*> Membership::engines() {
  std::vector<Engine*> all = {&world_.engine()};
  const std::lock_guard lock(mutex_);
  for (Group& set : sets_) {
    if (set.included()) all.push_back(&set.engine());
  }
  return all;
}

void Membership::throw_dropped_errors() {
  for (Engine* engine : engines()) engine->dropped_error().throw_if_kept();
}

void Membership::agree_on(Kind kind, const std::vector<int>& ranks, std::string fault, std::function<void()> action) {
  const auto operation = std::make_shared<Operation>();
  operation->signature = {.kind = kind, .ranks = ranks};
  operation->fault = std::move(fault);
  operation->action = std::move(action);
  world_.engine().submit(operation, false);
  world_.engine().wait(*operation);
  world_.engine().throw_error(*operation);
}

void Membership::leave() noexcept {
  if (has_left_) return;
  has_left_ = true;
  try {
    leave_groups();
  } catch (const std::exception& error) {
    context_.log.write(LogLevel::info, std::string("leaving alone: ") + error.what());
  }
}

void Membership::leave_groups() {
  // All at once: a peer may be waiting in any of them.
  std::vector<std::shared_ptr<Operation>> leavings;
  for (Engine* engine : engines()) leavings.push_back(engine->leave());
  // Without background threads the sets need helpers. The program is in here, so their MPI calls meet none of its own.
  std::vector<std::future<void>> helpers;
  for (std::size_t i = 1; !context_.background_threads && i < leavings.size(); ++i) {
    helpers.push_back(std::async(std::launch::async, [leaving = leavings[i]] { leaving->engine->wait(*leaving); }));
  }
  bool in_step = true;
  for (const std::shared_ptr<Operation>& leaving : leavings) {
    leaving->engine->wait(*leaving);
    in_step &= leaving->engine->in_good_order();
  }
  if (in_step && link_) {
    const ShownWait leaving(world_.progress_writer(), "the end of hvd::Session", true);
    link_->meet("leave", world_.interruption(), mpi_progress());
    link_->goodbye();
  }
  left_in_good_order_ = in_step;
}

std::function<void()> Membership::mpi_progress() {
  if (!mpi_) return {};
  return [this] { world_.make_progress(); };
}

bool Membership::has_had_sets() {
  const std::lock_guard lock(mutex_);
  return !sets_.empty();
}

std::shared_ptr<protocol::CommitStore> Membership::store() {
  if (!store_) {
    store_ =
        std::make_shared<protocol::CommitStore>(link_ ? link_->take_store_files() : protocol::create_store_files());
  }
  return store_;
}

void Membership::announce_run() {
  // A set that was made before run() would be gone after a change. A new rank would make the calls that came before
  // run(), and nobody would answer them.
  const bool can_shrink = !mpi_ && !has_had_sets();
  if (link_)
    link_->announce({can_shrink, can_shrink && !welcome_.is_later_program && !world_.engine().has_been_used()});
  if (welcome_.is_later_program && can_recover() && rank_ == 0) {
    context_.log.write(LogLevel::warning,
                       "this is not the rank's first program with elastic::run, so its commits will be lost "
                       "if all ranks are started anew. Give each such program a job of its own");
  }
}

void Membership::meet(std::string_view name) {
  if (!link_) return;
  // The program's own operations may still be pending, and own the world's progress writer.
  constexpr int kMeetingGroup = -1;
  GroupProgressWriter own_writer(*progress_writer_, kMeetingGroup);
  const ShownWait waiting(own_writer, "elastic::run", true);
  const RecordedWait recorded(progress_writer_->recorder(), "elastic::run");
  link_->meet(std::string(name), world_.interruption(), mpi_progress());
}

std::unique_ptr<Membership> Membership::rejoin(bool planned) {
  has_left_ = true;
  for (Engine* engine : engines()) engine->dropped_error().forget();
  if (link_) link_->goodbye();
  if (mpi_) {
    // MPI cannot start again, so this process waits to be replaced.
    const Environment variables = common::read_environment();
    const AgentLink last(variables.at(protocol::kAgentSocketVariable),
                         protocol::Rejoin{worker_number(variables), planned});
    throw Error("a process cannot join a second generation through MPI");
  }
  shut_down();
  store_.reset();
  return std::unique_ptr<Membership>(new Membership(progress_writer_, planned));
}

void Membership::shut_down() {
  if (mpi_ && !left_in_good_order_) mpi_->abandon();
  // The world's engine first, since it may be opening a set.
  if (world_.included()) world_.engine().stop();
  for (Group& set : sets_) set.shut_down();
  world_.shut_down();
  link_.reset();
  mpi_.reset();
}

}  // namespace hvd::detail
