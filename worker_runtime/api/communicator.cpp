// Turns calls into operations, and notes what is wrong with their arguments.
#include <fmt/core.h>

#include <cmath>
#include <hvd/communicator.hpp>
#include <hvd/error.hpp>
#include <set>

#include "worker_runtime/session/group.hpp"

namespace hvd {
namespace {

using detail::DataType;
using detail::Kind;
using detail::Operation;

std::shared_ptr<Operation> make_operation(Kind kind, const std::string& name) {
  auto operation = std::make_shared<Operation>();
  operation->name = name;
  operation->signature.kind = kind;
  return operation;
}

void add_tensor(Operation& operation, const detail::RawBuffer& buffer) {
  operation.buffers.push_back(buffer.bytes);
  operation.signature.on_gpu |= buffer.on_gpu;
  operation.signature.tensors.push_back({buffer.type, buffer.bytes.size() / size_of(buffer.type)});
}

std::string fault_of_reduction(const detail::Signature& signature, int size) {
  if (!std::isfinite(signature.prescale) || !std::isfinite(signature.postscale)) return "a scale factor is not finite";
  if (signature.op == Op::adasum && signature.kind != Kind::allreduce) return "only an allreduce can use Adasum";
  if (signature.op == Op::adasum && !std::has_single_bit(static_cast<unsigned>(size))) {
    return fmt::format("Adasum needs a number of ranks that is a power of two, not {}", size);
  }
  const bool scales = signature.op == Op::average || signature.prescale != 1 || signature.postscale != 1;
  for (const detail::TensorShape& tensor : signature.tensors) {
    if (signature.op == Op::adasum && !is_floating(tensor.type)) {
      return fmt::format("Adasum needs a floating-point type, not {}", name_of(tensor.type));
    }
    if (scales && tensor.type == DataType::boolean)
      return "bool cannot be averaged or scaled; use Op::max for any, Op::min for all";
  }
  return "";
}

void set_reduction(Operation& operation, const ReduceOptions& options, int size) {
  detail::Signature& signature = operation.signature;
  if (options.op > Op::adasum || options.compression > Compression::bf16) {
    operation.fault = "the op or the compression is none of its enum's values";
    return;
  }
  signature.op = options.op;
  signature.prescale = options.prescale;
  signature.postscale = options.postscale;
  signature.compression = options.compression;
  operation.fault = fault_of_reduction(signature, size);
  // The average of one rank needs no guard against overflow.
  if (size == 1 && signature.op == Op::average) signature.op = Op::sum;
}

std::string fault_of_splits(const std::vector<std::size_t>& splits, std::size_t count, std::size_t size) {
  if (splits.empty()) {
    return count % size == 0 ? ""
                             : fmt::format("{} values do not divide evenly among {} ranks; give splits", count, size);
  }
  if (splits.size() != size) return fmt::format("there are {} splits for {} ranks", splits.size(), size);
  std::size_t left = count;
  for (const std::size_t split : splits) {
    if (split > left) return fmt::format("the splits add up to more than the {} values", count);
    left -= split;
  }
  return "";
}

/// On the caller's thread, whose per-thread stream no other could name. Returns the fault, if there is one.
std::string take_gpu_input(Operation& operation, std::span<const detail::RawBuffer> buffers, detail::RankGpu& own) try {
  auto input = std::make_unique<detail::GpuInput>(detail::GpuInput{own.get()});
  std::set<void*> streams;
  for (const detail::RawBuffer& buffer : buffers) {
    if (!buffer.on_gpu) return "a group's buffers must all be on the GPU, or all in host memory";
    if (std::string fault = input->gpu->fault_of(buffer.bytes, buffer.stream); !fault.empty()) return fault;
    if (streams.insert(buffer.stream).second) input->events.push_back(input->gpu->record_event(buffer.stream));
  }
  if (operation.sink) static_cast<detail::GpuSink&>(*operation.sink).gpu = input->gpu;
  operation.gpu_input = std::move(input);
  return "";
} catch (const Error& error) {
  return error.what();
}

}  // namespace

bool Communicator::included() const { return group_->included(); }
int Communicator::rank() const { return group_->topology().rank; }
int Communicator::size() const { return static_cast<int>(group_->members().size()); }
int Communicator::local_rank() const { return group_->topology().local_rank; }
int Communicator::local_size() const { return static_cast<int>(group_->topology().local_ranks().size()); }
int Communicator::cross_rank() const { return group_->topology().cross_rank; }
int Communicator::cross_size() const { return group_->topology().cross_size; }

Handle Communicator::start_allreduce(std::span<const Buffer> buffers, const ReduceOptions& options, Wait wait) {
  auto operation = make_operation(Kind::allreduce, options.name);
  for (const Buffer& buffer : buffers) add_tensor(*operation, buffer.raw_);
  set_reduction(*operation, options, size());
  return submit(std::move(operation), wait, buffers);
}

Handle Communicator::start_broadcast(Buffer data, int root, const Options& options, Wait wait) {
  auto operation = make_operation(Kind::broadcast, options.name);
  add_tensor(*operation, data.raw_);
  operation->signature.root = root;
  if (root < 0 || root >= size())
    operation->fault = fmt::format("the root is {}, but the ranks are 0 to {}", root, size() - 1);
  return submit(std::move(operation), wait, {&data, 1});
}

Handle Communicator::start_allgather(Buffer input, Sink sink, const Options& options, Wait wait) {
  auto operation = make_operation(Kind::allgather, options.name);
  add_tensor(*operation, input.raw_);
  operation->sink = std::move(sink);
  return submit(std::move(operation), wait, {&input, 1});
}

Handle Communicator::start_alltoall(Buffer input, Sink sink, const std::vector<std::size_t>& splits,
                                    const Options& options, Wait wait) {
  auto operation = make_operation(Kind::alltoall, options.name);
  add_tensor(*operation, input.raw_);
  const std::size_t count = std::exchange(operation->signature.tensors[0].count, 0);
  operation->fault = fault_of_splits(splits, count, size());
  operation->splits = splits.empty() ? std::vector<std::size_t>(size(), count / size()) : splits;
  operation->sink = std::move(sink);
  return submit(std::move(operation), wait, {&input, 1});
}

Handle Communicator::start_reducescatter(Buffer input, Sink sink, const ReduceOptions& options, Wait wait) {
  auto operation = make_operation(Kind::reducescatter, options.name);
  add_tensor(*operation, input.raw_);
  set_reduction(*operation, options, size());
  operation->sink = std::move(sink);
  return submit(std::move(operation), wait, {&input, 1});
}

Handle Communicator::start_barrier(const Options& options, Wait wait) {
  return submit(make_operation(Kind::barrier, options.name), wait);
}

Future<int> Communicator::start_join(Wait wait) {
  auto operation = make_operation(Kind::join, "");
  auto sink = std::make_shared<detail::VectorSink<int>>();
  operation->sink = sink;
  return {submit(std::move(operation), wait), sink};
}

Handle Communicator::submit(std::shared_ptr<Operation> operation, Wait wait, std::span<const Buffer> buffers) {
  detail::Engine& engine = group_->engine();
  engine.process().require("communicators");
  engine.dropped_error().throw_if_kept();
  if (operation->signature.on_gpu && operation->fault.empty()) {
    std::vector<detail::RawBuffer> raw;
    for (const Buffer& buffer : buffers) raw.push_back(buffer.raw_);
    operation->fault = take_gpu_input(*operation, raw, group_->gpu());
  }
  engine.submit(operation, wait == Wait::later);
  return Handle(std::move(operation));
}

}  // namespace hvd
