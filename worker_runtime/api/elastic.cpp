// The loop of elastic::run, and the collectives of its State.
#include <algorithm>
#include <hvd/elastic.hpp>

#include "worker_runtime/api/session_state.hpp"
#include "worker_runtime/elastic/tracked_variables.hpp"
#include "worker_runtime/session/launch_variables.hpp"

namespace hvd {
namespace detail {

using protocol::Stamp;

class ElasticState {
 public:
  bool is_parents() const { return process_ && !process_->is_this_one(); }

  void add(const std::string& name, TrackedBytes variable) {
    if (session_ != nullptr) throw UsageError("State::track must be called before elastic::run");
    variables_.add(name, std::move(variable));
  }
  void add_on_gpu(const std::string& name, Bytes memory, void* stream) {
    if (memory.empty()) return add(name, {[] { return Bytes(); }});
    claim();
    if (!gpu_) gpu_ = open_gpu_holding(memory, own_host(common::read_environment()));
    if (const std::string fault = gpu_->fault_of(memory, stream); !fault.empty())
      throw UsageError("State::track: " + fault);
    add(name,
        {[memory] { return memory; }, {}, [this, stream](Bytes to, ConstBytes from) { gpu_->copy(stream, to, from); }});
  }
  void on_reset(std::function<void(Communicator&)> callback) { reset_callbacks_.push_back(std::move(callback)); }

  void commit() {
    claim();
    // The variables may lack the result of an operation that has failed.
    if (session_ != nullptr) session_->membership->throw_dropped_errors();
    save();
    if (session_ == nullptr) return;
    // Also a barrier: no rank goes past a commit that another has not saved.
    bool change_is_due = session_->membership->change_is_due();
    session_->world.allreduce(std::span(&change_is_due, 1), {.name = "hvd.elastic.commit", .op = Op::max});
    if (change_is_due) throw PlannedChange();
  }

  void restore() {
    claim();
    if (!store().stamp()) throw UsageError("State::restore needs an earlier commit");
    variables_.load(store().committed());
  }

  void sync() {
    claim();
    if (session_ == nullptr) throw UsageError("State::sync can only be called within elastic::run");
    // Through the draft, so that a failure leaves the last commit as it was.
    Communicator& world = session_->world;
    std::uint64_t bytes = variables_.saved_bytes();
    world.broadcast(std::span(&bytes, 1), 0, {.name = "hvd.elastic.size"});
    const Bytes block = store().draft(bytes);
    if (world.rank() == 0) variables_.save(block);
    world.broadcast(block, 0, {.name = "hvd.elastic.sync"});
    variables_.load(block);
    commit();
  }

  void run(SessionState& session, const std::function<void(Communicator&)>& body) {
    claim();
    if (session.is_in_run) throw UsageError("elastic::run cannot be nested");
    if (session.state_in_run && session.state_in_run != identity_) {
      throw UsageError(
          "elastic::run was called with another State before. A job resumes from one commit, so track everything in "
          "one State");
    }
    session.membership->throw_dropped_errors();
    session.is_in_run = true;
    session_ = &session;
    const common::CHandle<ElasticState, &ElasticState::leave_run> on_return(this);
    enter_run();
    for (std::optional<bool> planned;;) {
      try {
        if (planned) rejoin(*planned);
        return run_generation(body);
      } catch (const PlannedChange&) {
        planned = true;
      } catch (const PeerLostError& error) {
        if (is_parents() || !session.membership->can_recover()) throw;
        session.membership->log().write(LogLevel::info, std::string("going back to the last commit: ") + error.what());
        planned = false;
      }
    }
  }

 private:
  /// Not a std::exception, so that a handler for errors in the body lets it pass.
  struct PlannedChange {};

  /// Before the store or the GPU is used. Until then a process may still fork, and let its child be the rank.
  void claim() {
    if (!process_) process_.emplace();
    process_->require("elastic::State");
  }

  static void leave_run(ElasticState* state) {
    state->session_->is_in_run = false;
    state->session_ = nullptr;
  }

  protocol::CommitStore& store() {
    if (!store_) store_ = own_store();
    return *store_;
  }
  static std::shared_ptr<protocol::CommitStore> own_store() {
    return std::make_shared<protocol::CommitStore>(protocol::create_store_files());
  }

  void save() {
    Stamp stamp = store().stamp().value_or(Stamp{});
    ++stamp.commits;
    const Bytes block = store().draft(variables_.saved_bytes());
    variables_.save(block);
    // The launcher takes a commit for progress, so a loop that commits again what it was given, and crashes, would
    // never end.
    is_as_adopted_ = is_as_adopted_ && std::ranges::equal(block, store().committed());
    if (!is_as_adopted_) store().publish(stamp);
  }

  void enter_run() {
    const bool is_first_run = !session_->state_in_run;
    session_->state_in_run = identity_;
    store_ = session_->membership->store();
    is_as_adopted_ = false;
    // After a restart, the store holds what an earlier process committed.
    if (!is_first_run || !store().stamp().value_or(Stamp{}).is_agreed()) save();
    session_->membership->announce_run();
  }

  void rejoin(bool planned) {
    session_->rejoin(planned);
    // The agent hands over a dead neighbour's store, if that is newer.
    store_ = session_->membership->store();
  }

  void run_generation(const std::function<void(Communicator&)>& body) {
    Membership& membership = *session_->membership;
    adopt_newest();
    membership.meet(protocol::kSyncedMeeting);
    if (session_->reset_generation != membership.generation()) {
      session_->reset_generation = membership.generation();
      for (const auto& callback : reset_callbacks_) callback(session_->world);
    }
    body(session_->world);
    session_->process.require("elastic::run");
    membership.throw_dropped_errors();
    membership.meet(protocol::kFinishedMeeting);
  }

  /// A rank's own commit stays whole until the newest has arrived whole, so a failure in here loses nothing.
  void adopt_newest() {
    Communicator& world = session_->world;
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
    const Stamp agreed{session_->membership->generation(), stamp_of(source).commits};
    const bool is_source = world.rank() == source;
    const std::span<std::byte> block = is_source ? store().committed() : store().draft(offers[3 * source + 2]);
    world.broadcast(block, source, {.name = "hvd.elastic.state"});
    variables_.load(block);
    is_source ? store().restamp(agreed) : store().publish(agreed);
    is_as_adopted_ = true;
  }

  std::optional<OwningProcess> process_;
  TrackedVariables variables_;
  std::shared_ptr<Gpu> gpu_;
  bool is_as_adopted_ = false;  ///< No commit has changed anything since the ranks last agreed.
  std::shared_ptr<const int> identity_ = std::make_shared<int>();  ///< An address could be another state's later.
  std::vector<std::function<void(Communicator&)>> reset_callbacks_;
  std::shared_ptr<protocol::CommitStore> store_;
  SessionState* session_ = nullptr;  ///< Within run().
};

}  // namespace detail

namespace elastic {

State::State() : state_(std::make_unique<detail::ElasticState>()) {}

State::~State() {
  if (state_->is_parents()) detail::leak(state_);
}

void State::add(const std::string& name, detail::TrackedBytes bytes) { state_->add(name, std::move(bytes)); }
void State::add_on_gpu(const std::string& name, std::span<std::byte> memory, void* stream) {
  state_->add_on_gpu(name, memory, stream);
}
void State::on_reset(std::function<void(Communicator&)> callback) { state_->on_reset(std::move(callback)); }
void State::commit() { state_->commit(); }
void State::restore() { state_->restore(); }
void State::sync() { state_->sync(); }

void run(Session& session, State& state, const std::function<void(Communicator&)>& body) {
  state.state_->run(detail::SessionState::of(session), body);
}

}  // namespace elastic
}  // namespace hvd
