#include <hvd/commits.hpp>

#include "worker_runtime/api/session_state.hpp"

#include <array>

namespace hvd::elastic {

using protocol::Stamp;

class Commits::Impl {
 public:
  bool belongs_to_parent() const { return process_ && !process_->is_current(); }

  void begin(detail::SessionState& session, const Snapshot& initial) {
    claim();
    if (session.runs->is_active || session_ != nullptr) throw UsageError("elastic::run cannot be nested");
    if (session.runs->commits && session.runs->commits != identity_) {
      throw UsageError(
          "elastic::run was called with another State before. A job resumes from one commit, so track everything in "
          "one State");
    }
    session.membership->throw_dropped_errors();
    const bool is_first_run = !session.runs->commits;
    session.runs->commits = identity_;
    store_ = session.membership->commit_store();
    is_as_resumed_ = false;
    // After a restart, the store holds what an earlier process committed.
    if (!is_first_run || !store().stamp().value_or(Stamp{}).is_agreed()) save(initial);
    session.membership->announce_run();
    session.runs->is_active = true;
    runs_ = session.runs;
    session_ = &session;
  }

  bool resume(const Load& load) {
    detail::SessionState& session = session_for("resume");
    load_newest(session, load);
    session.membership->launcher_barrier(protocol::kSyncedBarrier);
    const int generation = session.membership->generation();
    const bool has_changed = session.runs->resumed_generation != generation;
    session.runs->resumed_generation = generation;
    return has_changed;
  }

  bool commit(const Snapshot& state) {
    claim();
    // The state may lack the result of an operation that has failed.
    if (session_ != nullptr) session_->membership->throw_dropped_errors();
    save(state);
    if (session_ == nullptr) return false;
    // Also a barrier: no rank goes past a commit that another has not saved.
    is_change_planned_ = is_change_due();
    return is_change_planned_;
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
    const detail::Bytes draft = store().draft(bytes);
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
    session_ = nullptr;
  }

 private:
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

  void save(const Snapshot& state) {
    Stamp stamp = store().stamp().value_or(Stamp{});
    ++stamp.commits;
    const detail::Bytes draft = store().draft(state.size);
    state.write(draft);
    // The launcher takes a commit for progress, so a loop that commits again what it was given, and crashes, would
    // never end.
    is_as_resumed_ = is_as_resumed_ && std::ranges::equal(draft, store().committed());
    if (!is_as_resumed_) store().publish(stamp);
  }

  /// A rank's own commit stays whole until the newest has arrived whole, so a failure in here loses nothing.
  void load_newest(detail::SessionState& session, const Load& load) {
    Communicator& world = session.world;
    const Stamp own = store().stamp().value();
    const std::array<std::int64_t, 3> offer = {own.synced_in, static_cast<std::int64_t>(own.commits),
                                               std::ssize(store().committed())};
    const std::vector<std::int64_t> offers = world.allgather(std::span(offer), {.name = "hvd.elastic.offers"});
    const auto stamp_of = [&](std::size_t rank) {
      return Stamp{static_cast<int>(offers[3 * rank]), static_cast<std::uint64_t>(offers[3 * rank + 1])};
    };
    int source = 0;
    for (int rank = 1; rank < world.size(); ++rank) {
      if (stamp_of(rank) > stamp_of(source)) source = rank;
    }
    const bool is_source = world.rank() == source;
    const detail::Bytes newest = is_source ? store().committed() : store().draft(offers[3 * source + 2]);
    world.broadcast(newest, source, {.name = "hvd.elastic.state"});
    load(newest);
    const Stamp agreed{session.membership->generation(), stamp_of(source).commits};
    if (is_source) {
      store().restamp(agreed);
    } else {
      store().publish(agreed);
    }
    is_as_resumed_ = true;
  }

  std::optional<detail::OwningProcess> process_;
  std::shared_ptr<const int> identity_ = std::make_shared<int>();  ///< An address could be another object's later.
  std::shared_ptr<protocol::CommitStore> store_;
  detail::SessionState* session_ = nullptr;           ///< Within a run.
  std::shared_ptr<detail::SessionState::Runs> runs_;  ///< end() needs no session, which may have gone first.
  bool is_as_resumed_ = false;                        ///< No commit has changed anything since the ranks last agreed.
  bool is_change_planned_ = false;
};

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
bool Commits::is_change_due() { return impl_->is_change_due(); }
void Commits::restore(const Load& load) { impl_->restore(load); }
bool Commits::sync(const Snapshot& state, const Load& load) { return impl_->sync(state, load); }
bool Commits::can_recover() const { return impl_->can_recover(); }
void Commits::rejoin() { impl_->rejoin(); }
void Commits::finish() { impl_->finish(); }
void Commits::end() noexcept { impl_->end(); }

}  // namespace hvd::elastic
