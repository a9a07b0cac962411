#include <hvd/commits.hpp>

#include "worker_runtime/api/commit_exchange.hpp"

namespace hvd::elastic {

using protocol::Stamp;
using Clock = std::chrono::steady_clock;

static_assert(Commits::kSharedPart == protocol::kSharedPart);

class Commits::Impl {
 public:
  bool belongs_to_parent() const { return process_ && !process_->is_current(); }

  void begin(detail::SessionState& session, const Snapshot& initial) {
    const bool is_first_run = !session.runs->commits;
    take_store(session);
    // After a restart, the store holds what an earlier process committed.
    if (!is_first_run || !store().stamp().value_or(Stamp{}).is_agreed()) save(initial);
    enter_run(session, true);
  }

  std::optional<Found> begin_with_parts(detail::SessionState& session) {
    take_store(session);
    enter_run(session, false);
    const std::optional<protocol::HeldCommit>& commit = newest_.emplace(session, store()).commit();
    if (!commit) return std::nullopt;
    Found found{commit->ranks};
    for (const protocol::Part& part : commit->parts) {
      if (part.rank != kSharedPart) found.parts.push_back(part.rank);
    }
    return found;
  }

  void read_part(int part, const Load& load) {
    std::vector<std::byte> room;
    load(newest_for("read_part").read(part, [&](std::size_t bytes) {
      room.resize(bytes);
      return std::span(room);
    }));
  }

  void adopt(const Snapshot& shared, const Snapshot& own) {
    const detail::NewestCommit& newest = newest_for("adopt");
    work_seconds_ = newest.commit() ? newest.commit()->work_seconds : 0;
    save_parts(newest.next_stamp(), shared, own);
    newest_.reset();
    session_->membership->launcher_barrier(protocol::kSyncedBarrier);
    // Without an agent, that has waited for nobody.
    session_->world.barrier({.name = "hvd.elastic.adopted"});
    working_since_ = Clock::now();
  }

  bool commit(const Snapshot& shared, const Snapshot& own) {
    session_for("commit").membership->throw_dropped_errors();
    if (newest_) throw UsageError("commit() must follow adopt()");
    count_work();
    const Stamp last = store().stamp().value();
    save_parts({last.synced_in, last.commits + 1}, shared, own);
    return await_peers();
  }

  bool resume(const Load& load) {
    detail::SessionState& session = session_for("resume");
    gpu_ = session.membership->gpu().weak_from_this();
    session.membership->gpu().set_must_survive_failures(session.membership->can_recover());
    load_newest(session, load);
    session.membership->launcher_barrier(protocol::kSyncedBarrier);
    const int generation = session.membership->generation();
    const bool has_changed = session.runs->resumed_generation != generation;
    session.runs->resumed_generation = generation;
    working_since_ = Clock::now();
    return has_changed;
  }

  bool commit(const Snapshot& state) {
    claim();
    // The state may lack the result of an operation that has failed.
    if (session_ != nullptr) session_->membership->throw_dropped_errors();
    count_work();
    save(state);
    return session_ != nullptr && await_peers();
  }

  bool is_change_due() {
    detail::SessionState& session = session_for("is_change_due");
    bool is_due = session.membership->change_is_due();
    session.world.allreduce(std::span(&is_due, 1), {.name = "hvd.elastic.commit", .op = Op::max});
    return is_due;
  }

  void restore(const Load& load) {
    claim();
    if (!store().stamp()) throw UsageError("restore() needs an earlier commit");
    load(store().committed());
  }

  /// Through the draft, so that a failure leaves the last commit as it was.
  bool sync(const Snapshot& state, const Load& load) {
    Communicator& world = session_for("sync").world;
    std::uint64_t bytes = state.size;
    world.broadcast(std::span(&bytes, 1), 0, {.name = "hvd.elastic.size"});
    const detail::Bytes draft = begin_draft(bytes);
    if (world.rank() == 0) state.write(draft);
    world.broadcast(draft, 0, {.name = "hvd.elastic.sync"});
    load(draft);
    return commit({bytes, [](detail::Bytes /*the same draft*/) {}});
  }

  bool can_recover() const {
    return session_ != nullptr && !belongs_to_parent() && !session_->has_ended && session_->membership->can_recover();
  }

  void rejoin() {
    detail::SessionState& session = session_for("rejoin");
    const bool planned = is_change_planned_;
    if (session.has_ended || (!planned && !can_recover()))
      throw UsageError("rejoin() needs a job that can recover, and a session that has not ended");
    is_change_planned_ = false;
    session.rejoin(planned);
    // The agent hands over a dead neighbour's store, if that is newer.
    store_ = session.membership->commit_store();
  }

  void finish() {
    detail::Membership& membership = *session_for("finish").membership;
    membership.throw_dropped_errors();
    if (membership.has_agent()) {
      membership.launcher_barrier(protocol::kFinishedBarrier);
    } else {
      session_->world.barrier({.name = "hvd.elastic.finish"});
    }
    end();
  }

  void end() noexcept {
    if (session_ != nullptr) runs_->is_active = false;
    if (const std::shared_ptr<detail::RankGpu> gpu = std::exchange(gpu_, {}).lock())
      gpu->set_must_survive_failures(false);
    session_ = nullptr;
    newest_.reset();
  }

 private:
  void take_store(detail::SessionState& session) {
    claim();
    if (session.runs->is_active || session_ != nullptr) throw UsageError("elastic::run cannot be nested");
    if (session.runs->commits && session.runs->commits != identity_) {
      throw UsageError(
          "elastic::run was called with another State before. A job resumes from one commit, so track everything in "
          "one State");
    }
    session.membership->throw_dropped_errors();
    session.runs->commits = identity_;
    store_ = session.membership->commit_store();
    is_as_resumed_ = false;
  }

  void enter_run(detail::SessionState& session, bool can_be_kept) {
    session.membership->announce_run(can_be_kept);
    session.runs->is_active = true;
    runs_ = session.runs;
    session_ = &session;
  }

  /// Before the store is used. Until then a process may still fork, and let its child be the rank.
  void claim() {
    if (!process_) process_.emplace();
    process_->require("elastic state");
  }

  detail::SessionState& session_for(const std::string& call) {
    claim();
    if (session_ == nullptr) throw UsageError(call + "() can only be called within an elastic run");
    return *session_;
  }

  protocol::CommitStore& store() {
    if (!store_) store_ = std::make_shared<protocol::CommitStore>(protocol::create_store_files());
    return *store_;
  }

  detail::NewestCommit& newest_for(const std::string& call) {
    session_for(call);
    if (!newest_) throw UsageError(call + "() must come between begin_with_parts() and adopt()");
    return *newest_;
  }

  detail::Bytes begin_draft(std::size_t shared_bytes) {
    store().begin_draft();
    return store().add_part(kSharedPart, shared_bytes);
  }

  void count_work() {
    if (working_since_) work_seconds_ += std::chrono::duration<double>(Clock::now() - *working_since_).count();
    working_since_.reset();
  }

  /// A barrier, so that no rank goes past a commit that another has not saved. Returns whether a change is due.
  bool await_peers() {
    is_change_planned_ = is_change_due();
    working_since_ = Clock::now();
    return is_change_planned_;
  }

  void save(const Snapshot& state) {
    Stamp stamp = store().stamp().value_or(Stamp{});
    ++stamp.commits;
    const detail::Bytes draft = begin_draft(state.size);
    state.write(draft);
    // The launcher takes a commit for progress, so a loop that commits again what it was given, and crashes, would
    // never end.
    is_as_resumed_ = is_as_resumed_ && std::ranges::equal(draft, store().committed());
    if (!is_as_resumed_) store().publish(stamp, 0, work_seconds_);
  }

  void save_parts(Stamp stamp, const Snapshot& shared, const Snapshot& own) {
    shared.write(begin_draft(shared.size));
    own.write(store().add_part(session_->world.rank(), own.size));
    detail::copy_to_next_host(*session_, store());
    store().publish(stamp, session_->world.size(), work_seconds_);
  }

  void load_newest(detail::SessionState& session, const Load& load) {
    detail::NewestCommit newest(session, store());
    const protocol::HeldCommit& commit = newest.commit().value();
    if (commit.ranks > 0)
      throw UsageError("the commit is from hvdrun.resume, or another program whose ranks have parts of their own");
    load(newest.broadcast(kSharedPart, [this](std::size_t bytes) { return begin_draft(bytes); }));
    work_seconds_ = commit.work_seconds;
    if (newest.holder_of(kSharedPart) == session.world.rank()) {
      store().restamp(newest.next_stamp());
    } else {
      store().publish(newest.next_stamp(), 0, work_seconds_);
    }
    is_as_resumed_ = true;
  }

  std::optional<detail::OwningProcess> process_;
  std::shared_ptr<const int> identity_ = std::make_shared<int>();  ///< An address could be another object's later.
  std::shared_ptr<protocol::CommitStore> store_;
  detail::SessionState* session_ = nullptr;           ///< Within a run.
  std::shared_ptr<detail::SessionState::Runs> runs_;  ///< end() needs no session, which may have gone first.
  std::weak_ptr<detail::RankGpu> gpu_;
  bool is_as_resumed_ = false;  ///< No commit has changed anything since the ranks last agreed.
  bool is_change_planned_ = false;
  std::optional<detail::NewestCommit> newest_;  ///< From begin_with_parts() to adopt().
  double work_seconds_ = 0;
  std::optional<Clock::time_point> working_since_;
};

bool has_checkpoints(Session& session) { return detail::SessionState::of(session).membership->has_checkpoints(); }

Commits::Commits() : impl_(std::make_unique<Impl>()) {}

Commits::~Commits() {
  end();
  if (impl_->belongs_to_parent()) detail::leak(impl_);
}

void Commits::begin(Session& session, const Snapshot& initial) {
  impl_->begin(detail::SessionState::of(session), initial);
}
bool Commits::resume(const Load& load) { return impl_->resume(load); }
bool Commits::commit(const Snapshot& state) { return impl_->commit(state); }
std::optional<Commits::Found> Commits::begin_with_parts(Session& session) {
  return impl_->begin_with_parts(detail::SessionState::of(session));
}
void Commits::read_part(int part, const Load& load) { impl_->read_part(part, load); }
void Commits::adopt(const Snapshot& shared, const Snapshot& own) { impl_->adopt(shared, own); }
bool Commits::commit(const Snapshot& shared, const Snapshot& own) { return impl_->commit(shared, own); }
bool Commits::is_change_due() { return impl_->is_change_due(); }
void Commits::restore(const Load& load) { impl_->restore(load); }
bool Commits::sync(const Snapshot& state, const Load& load) { return impl_->sync(state, load); }
bool Commits::can_recover() const { return impl_->can_recover(); }
void Commits::rejoin() { impl_->rejoin(); }
void Commits::finish() { impl_->finish(); }
void Commits::end() noexcept { impl_->end(); }

}  // namespace hvd::elastic
