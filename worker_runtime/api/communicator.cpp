#include <hvd/communicator.hpp>

#include "worker_runtime/api/make_operation.hpp"
#include "worker_runtime/session/group.hpp"

namespace hvd {
namespace {

detail::OperationPtr submit_to(detail::Group& group, const detail::CallView& call) {
  detail::Engine& engine = group.engine();
  engine.process().require("communicators");
  engine.errors().throw_if_kept();
  const auto timeout = call.timeout ? std::optional(detail::to_timeout(call.timeout->count())) : std::nullopt;
  const detail::Topology& topology = group.topology();
  auto operation = detail::make_operation(call, topology.rank, topology.size, *group.gpu());
  engine.submit(operation, call.blocking, timeout);
  return operation;
}

}  // namespace

bool Communicator::included() const { return group_->included(); }
int Communicator::rank() const { return group_->topology().rank; }
int Communicator::size() const { return static_cast<int>(group_->members().size()); }
int Communicator::local_rank() const { return group_->topology().local_rank; }
int Communicator::local_size() const { return static_cast<int>(group_->topology().local_ranks().size()); }
int Communicator::cross_rank() const { return group_->topology().cross_rank; }
int Communicator::cross_size() const { return group_->topology().cross_size; }
detail::RankGpu* Communicator::rank_gpu() const { return group_->gpu(); }

Handle Communicator::submit(Call call) {
  return start({.kind = call.kind,
                .inputs = call.inputs,
                .outputs = call.outputs,
                .allocate = call.allocate ? &call.allocate : nullptr,
                .name = call.options.name,
                .reduction = &call.options,
                .rank = call.rank,
                .tag = call.tag,
                .splits = call.splits,
                .blocking = call.blocking,
                .timeout = call.timeout});
}

Handle Communicator::start(const CallView& call) { return Handle(submit_to(*group_, call)); }

int Communicator::run(CallView&& call) {
  call.blocking = true;
  const detail::OperationPtr operation = submit_to(*group_, call);
  operation->engine->errors().throw_error_of(*operation);
  return operation->result_rank;
}

}  // namespace hvd
