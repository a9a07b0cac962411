#include <hvd/communicator.hpp>

#include "worker_runtime/api/make_operation.hpp"
#include "worker_runtime/session/group.hpp"

namespace hvd {

bool Communicator::included() const { return group_->included(); }
int Communicator::rank() const { return group_->topology().rank; }
int Communicator::size() const { return static_cast<int>(group_->members().size()); }
int Communicator::local_rank() const { return group_->topology().local_rank; }
int Communicator::local_size() const { return static_cast<int>(group_->topology().local_ranks().size()); }
int Communicator::cross_rank() const { return group_->topology().cross_rank; }
int Communicator::cross_size() const { return group_->topology().cross_size; }
detail::RankGpu* Communicator::rank_gpu() const { return group_->gpu(); }

Handle Communicator::submit(Call call) {
  detail::Engine& engine = group_->engine();
  engine.process().require("communicators");
  engine.errors().throw_if_kept();
  const bool blocking = call.blocking;
  const auto timeout = call.timeout ? std::optional(detail::to_timeout(call.timeout->count())) : std::nullopt;
  auto operation = detail::make_operation(std::move(call), rank(), size(), *group_->gpu());
  engine.submit(operation, blocking, timeout);
  return Handle(std::move(operation));
}

}  // namespace hvd
