#include "launcher/agent/shutdown.hpp"

#include <memory>

namespace hvdrun {

void Shutdown::begin(wire::Ending how, RankService* ranks, double grace_seconds) {
  spare_descriptors_.reset();
  ranks_ = ranks;
  if (!stopper_) {
    const std::set<pid_t> sessions = ranks != nullptr ? ranks->begin_ending() : std::set<pid_t>();
    stopper_.emplace(loop_, sessions, TreeStopper::Scope::all, grace_seconds, [this](bool are_gone) {
      are_processes_gone_ = are_gone;
      finish_when_idle();
    });
  }
  if (ranks != nullptr && how == wire::Ending::interrupt) stopper_->interrupt(ranks->workers().main_processes());
  stopper_->end(how);
  if (ranks != nullptr) ranks->refuse_stopping_workers();
}

void Shutdown::check_processes() {
  if (stopper_) stopper_->check();
}

void Shutdown::offload(std::function<Callback()> work) {
  ++offloaded_;
  mailbox_.offload([this, home = mailbox_.sender(), work = std::move(work)]() -> Callback {
    // Also runs if the work throws.
    const std::shared_ptr<void> on_return(nullptr, [&](void*) {
      home.post([this] {
        --offloaded_;
        finish_when_idle();
      });
    });
    return work();
  });
}

void Shutdown::finish_when_idle() {
  if (!are_processes_gone_ || offloaded_ > 0 || is_finished_) return;
  if (!last_work_.empty() && *are_processes_gone_) {
    ++offloaded_;
    const std::function<void(Callback)> work = std::move(last_work_.back());
    last_work_.pop_back();
    return work([this] {
      --offloaded_;
      finish_when_idle();
    });
  }
  if (ranks_ != nullptr) ranks_->flush();
  directories_.remove();
  if (*are_processes_gone_) driver_.send(wire::ShutdownDone{});
  is_finished_ = true;
  driver_.close([this] { loop_.stop(); });
}

}  // namespace hvdrun
