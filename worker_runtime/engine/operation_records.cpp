#include "worker_runtime/engine/operation_records.hpp"

#include "common/text.hpp"
#include "worker_runtime/engine/batch_tensors.hpp"

namespace hvd::detail {

void record_submission(Recorder& recorder, Operation& operation) {
  if (operation.signature.kind == Kind::leave) return;
  operation.span.name = recorder.name(Recorder::Role::collective, name_of(operation.signature.kind), operation.name);
  operation.span.amount = operation.signature.bytes();
  operation.span.begin = protocol::precise_instant();
}

void record_transfer(Recorder& recorder, std::span<const Agreed> agreed, const Batch& batch, std::int64_t time) {
  const auto weight_of = [&](const Part& part) {
    const auto& tensors = agreed[part.operation].decision->signature.tensors;
    return static_cast<double>(tensors.empty() ? 1 : tensors[part.tensor].bytes() + 1);
  };
  double total = 0;
  for (const Part& part : batch) total += weight_of(part);
  for (const Part& part : batch) {
    const auto* operation = operation_of(agreed[part.operation]);
    if (operation == nullptr) continue;
    recorder.add_transfer(operation->span.name,
                          static_cast<std::int64_t>(static_cast<double>(time) * weight_of(part) / total));
  }
}

void record_end(Recorder& recorder, const Operation& operation, protocol::Instant now, bool failed) {
  protocol::Span span = operation.span;
  span.end = operation.gpu_ended_at != 0 && !failed ? std::max(operation.gpu_ended_at, span.agreed) : now;
  span.failed = failed ? 1 : 0;
  if (span.begin != 0) recorder.add_collective(span);
}

std::size_t transferred_bytes(const Decision& decision, ConstBytes input, std::size_t wire_bytes) {
  const Signature& signature = decision.signature;
  if (signature.kind != Kind::allgather) return is_reduction(signature.kind) ? wire_bytes : input.size();
  return std::reduce(decision.rows.begin(), decision.rows.end()) * signature.tensors.front().row_bytes();
}

std::string transfer_label(const Recorder* recorder, std::string_view medium, const Signature& signature) {
  if (recorder == nullptr || !recorder->wants_spans()) return "";
  return std::string(medium) + (signature.op == Op::adasum ? "_ADASUM_" : "_") +
         common::upper_case(signature.kind == Kind::broadcast ? "bcast" : name_of(signature.kind));
}

}  // namespace hvd::detail
