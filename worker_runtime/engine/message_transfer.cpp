#include "worker_runtime/engine/message_transfer.hpp"

#include <fmt/core.h>

#include <hvd/error.hpp>
#include <thread>

namespace hvd::detail {
namespace {

using Words = std::vector<std::uint64_t>;

/// In the header of a receiver that allocates its result.
constexpr std::uint64_t kAnyRows = ~std::uint64_t{0};
constexpr std::size_t kHeaderWords = 4;
constexpr int kHeaderChannel = Backend::kFirstFreeChannel;

/// For the receiver's answer and the sender's confirmation. Two ranks can send to each other with one tag, so each
/// direction has its own.
int handshake_channel(int tag, int sender, int receiver) {
  return kHeaderChannel + 1 + 3 * tag + (sender < receiver ? 0 : 1);
}
int values_channel(int tag) { return kHeaderChannel + 3 + 3 * tag; }

Words to_words(const MessageHeader& header) {
  return {static_cast<std::uint64_t>(header.tag), static_cast<std::uint64_t>(header.dtype), header.rows,
          header.row_size};
}

MessageHeader from_words(int source, const Words& words) {
  return {source, static_cast<int>(words[0]), static_cast<DType>(words[1]), words[2], words[3]};
}

Words confirmation(bool confirms) { return Words(kHeaderWords, confirms ? 1 : 0); }

MessageHeader header_of(const Operation& operation) {
  const TensorShape& shape = operation.signature.tensors.front();
  return {.tag = operation.signature.tag,
          .dtype = shape.type,
          .rows = operation.takes_any_rows ? kAnyRows : shape.rows,
          .row_size = shape.row_size()};
}

std::string describe_header(const MessageHeader& header) {
  const std::string rows = header.rows == kAnyRows ? "any number of" : std::to_string(header.rows);
  if (header.row_size == 1) return fmt::format("{} {}", rows, name_of(header.dtype));
  return fmt::format("{} rows of {} {}", rows, header.row_size, name_of(header.dtype));
}

/// Null if they match.
std::exception_ptr mismatch_of(const Operation& operation, const MessageHeader& sent, const MessageHeader& expected) {
  const bool sizes_match = expected.rows == kAnyRows ? sent.row_size == expected.row_size
                                                     : sent.rows * sent.row_size == expected.rows * expected.row_size;
  if (sent.dtype == expected.dtype && sizes_match) return nullptr;
  return std::make_exception_ptr(
      UsageError(fmt::format("{}: the sender has {}, and the receiver expects {}", describe(operation),
                             describe_header(sent), describe_header(expected))));
}

}  // namespace

void MessageTransfer::wait_for_gpu_input(const Operation& operation) const {
  if (!operation.signature.on_gpu) return;
  for (const GpuHandle& event : operation.gpu_input->events) {
    while (!operation.gpu_input->gpu->is_complete(event)) {
      interruption_.check();
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
}

void MessageTransfer::send(Operation& operation, Interruption& cancellation) {
  cancellation.check();
  wait_for_gpu_input(operation);
  const int peer = operation.signature.root;
  const MessageHeader header = header_of(operation);
  const int handshake = handshake_channel(header.tag, backend_.rank(), peer);
  Words words = to_words(header);
  try {
    backend_.exchange(words, peer, Backend::kNoRank, kHeaderChannel, &cancellation);
    backend_.exchange(words, Backend::kNoRank, peer, handshake, &cancellation);
  } catch (const Error&) {
    if (!cancellation.raised() || interruption_.raised()) throw;
    // The header may still be matched. This posts a refusal and a receive for the answer, and does not wait for them.
    words = confirmation(false);
    backend_.exchange(words, peer, peer, handshake, &cancellation);
    throw;
  }
  operation.result_error = mismatch_of(operation, header, from_words(peer, words));
  words = confirmation(!operation.result_error);
  if (!operation.result_error) on_begun_(operation);
  backend_.exchange(words, peer, Backend::kNoRank, handshake, nullptr);
  if (operation.result_error) return;

  const ConstBytes values = operation.memory.front().input;
  if (!operation.signature.on_gpu) return backend_.send(values, peer, values_channel(header.tag));
  Gpu& gpu = *operation.gpu_input->gpu;
  const std::shared_ptr<const Bytes> staged = gpu.borrow_staging(values.size());
  gpu.copy(gpu.idle_stream(), *staged, values);
  backend_.send(*staged, peer, values_channel(header.tag));
}

MessageHeader MessageTransfer::receive_header(Interruption& cancellation) {
  cancellation.check();
  Words words(kHeaderWords);
  const int source = backend_.exchange(words, Backend::kNoRank, kAnyRank, kHeaderChannel, &cancellation);
  return from_words(source, words);
}

void MessageTransfer::receive(Operation& operation, const MessageHeader& sent) {
  wait_for_gpu_input(operation);
  const MessageHeader expected = header_of(operation);
  Words words = to_words(expected);
  backend_.exchange(words, sent.source, sent.source, handshake_channel(sent.tag, sent.source, backend_.rank()),
                    nullptr);
  operation.result_error = mismatch_of(operation, sent, expected);
  if (operation.result_error) return;
  if (words != confirmation(true)) throw PeerLostError(kPeerHasLeft);

  on_begun_(operation);
  operation.result_rank = sent.source;
  const Bytes result = operation.allocate_result(operation.takes_any_rows ? sent.rows : expected.rows);
  if (!operation.signature.on_gpu) return backend_.receive(result, sent.source, values_channel(sent.tag));
  Gpu& gpu = *operation.gpu_input->gpu;
  const std::shared_ptr<const Bytes> staged = gpu.borrow_staging(result.size());
  backend_.receive(*staged, sent.source, values_channel(sent.tag));
  gpu.copy(gpu.idle_stream(), result, *staged);
}

}  // namespace hvd::detail
