// elastic::State and elastic::run: tracked variables on top of elastic::Commits.
#include <hvd/commits.hpp>
#include <hvd/elastic.hpp>

#include "worker_runtime/api/session_state.hpp"
#include "worker_runtime/elastic/tracked_variables.hpp"
#include "worker_runtime/rendezvous/launcher_variables.hpp"

namespace hvd {
namespace detail {

class ElasticState {
 public:
  bool belongs_to_parent() const { return process_ && !process_->is_current(); }

  void add(const std::string& name, TrackedBytes variable) {
    if (is_in_run_) throw UsageError("State::track must be called before elastic::run");
    variables_.add(name, std::move(variable));
  }

  void add_on_gpu(const std::string& name, Bytes memory, void* stream) {
    if (memory.empty()) return add(name, {[] { return Bytes(); }});
    claim();
    if (!gpu_) gpu_ = open_gpu_holding(memory, own_host(common::read_environment()));
    try {
      gpu_->check_buffer(memory, stream);
    } catch (const UsageError& error) {
      throw UsageError(std::string("State::track: ") + error.what());
    }
    add(name,
        {[memory] { return memory; }, {}, [this, stream](Bytes to, ConstBytes from) { gpu_->copy(stream, to, from); }});
  }

  void on_reset(std::function<void(Communicator&)> callback) { reset_callbacks_.push_back(std::move(callback)); }

  void commit() {
    const bool change_is_due = commits_.commit(snapshot());
    if (change_is_due) throw PlannedChange();
  }

  void restore() {
    claim();
    commits_.restore(load_);
  }

  void sync() {
    const bool change_is_due = commits_.sync(snapshot(), load_);
    if (change_is_due) throw PlannedChange();
  }

  void run(Session& session, const std::function<void(Communicator&)>& body) {
    commits_.begin(session, snapshot());
    is_in_run_ = true;
    const common::CHandle<ElasticState, &ElasticState::end_run> on_return(this);
    for (bool must_rejoin = false; true; must_rejoin = true) {
      try {
        if (must_rejoin) commits_.rejoin();
        return run_generation(session.world(), body);
      } catch (const PlannedChange&) {
        continue;
      } catch (const PeerLostError& error) {
        if (!commits_.can_recover()) throw;
        const Log& log = SessionState::of(session).membership->log();
        log.write(LogLevel::info, std::string("going back to the last commit: ") + error.what());
      }
    }
  }

 private:
  /// Not a std::exception, so that a handler for errors in the body lets it pass.
  struct PlannedChange {};

  /// Before the commits or the GPU are used. Until then a process may still fork, and let its child be the rank.
  void claim() {
    if (!process_) process_.emplace();
    process_->require("elastic::State");
  }

  elastic::Commits::Snapshot snapshot() {
    claim();
    return {variables_.saved_bytes(), [this](Bytes block) { variables_.save(block); }};
  }

  void run_generation(Communicator& world, const std::function<void(Communicator&)>& body) {
    const bool ranks_have_changed = commits_.resume(load_);
    if (ranks_have_changed) {
      for (const auto& callback : reset_callbacks_) callback(world);
    }
    body(world);
    commits_.finish();
  }

  static void end_run(ElasticState* state) {
    state->commits_.end();
    state->is_in_run_ = false;
  }

  std::optional<OwningProcess> process_;
  TrackedVariables variables_;
  const elastic::Commits::Load load_ = [this](ConstBytes block) { variables_.load(block); };
  std::shared_ptr<Gpu> gpu_;
  std::vector<std::function<void(Communicator&)>> reset_callbacks_;
  elastic::Commits commits_;
  bool is_in_run_ = false;
};

}  // namespace detail

namespace elastic {

State::State() : state_(std::make_unique<detail::ElasticState>()) {}

State::~State() {
  if (state_->belongs_to_parent()) detail::leak(state_);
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
  state.state_->run(session, body);
}

}  // namespace elastic
}  // namespace hvd
