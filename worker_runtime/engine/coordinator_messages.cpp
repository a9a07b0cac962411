#include "worker_runtime/engine/coordinator_messages.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace hvd::detail {
namespace {

using Messages = std::vector<std::string>;
using Words = std::vector<std::uint64_t>;

/// The receiver must know a transfer's size. The first has this one, and says whether a second follows.
constexpr std::size_t kFirstWords = 64;

Bytes writable(auto&& container) { return std::as_writable_bytes(std::span(container)); }

/// In words: their number, the messages' lengths, and their bytes.
void send_messages(Backend& backend, const Messages& messages, int to) {
  Words words = {0};
  std::string bytes;
  for (const std::string& message : messages) {
    words.push_back(message.size());
    bytes += message;
  }
  const std::size_t head = words.size();
  words.resize(std::max(kFirstWords, head + bytes.size() / sizeof words[0] + 1));
  words[0] = words.size();
  copy_bytes(writable(words).subspan(head * sizeof words[0]), writable(bytes));
  Words rest(words.begin() + kFirstWords, words.end());
  words.resize(kFirstWords);
  backend.exchange(words, to, Backend::kNoRank, Backend::kCoordinatorChannel, nullptr);
  if (!rest.empty()) backend.exchange(rest, to, Backend::kNoRank, Backend::kCoordinatorChannel, nullptr);
}

void receive_messages(Backend& backend, Messages& messages, int count, int from) {
  Words words(kFirstWords);
  backend.exchange(words, Backend::kNoRank, from, Backend::kCoordinatorChannel, nullptr);
  Words rest(words[0] - kFirstWords);
  if (!rest.empty()) backend.exchange(rest, Backend::kNoRank, from, Backend::kCoordinatorChannel, nullptr);
  words.insert(words.end(), rest.begin(), rest.end());
  Bytes bytes = writable(std::span(words).subspan(1 + count));
  for (int i = 1; i <= count; ++i)
    copy_bytes(writable(messages.emplace_back(words[i], '\0')), take_front(bytes, words[i]));
}

/// In a binomial tree, a rank's subtree is this many ranks from itself on, where the group has them. Its parent is this
/// far below it, and its children are each smaller power of two above it.
int subtree_width(const Backend& backend) {
  const auto rank = static_cast<unsigned>(backend.rank());
  return rank == 0 ? static_cast<int>(std::bit_ceil(static_cast<unsigned>(backend.size())))
                   : 1 << std::countr_zero(rank);
}

Messages gather_in_shared_memory(HierarchicalCollectives& collectives, std::string own) {
  const Topology& topology = collectives.topology();
  std::vector<std::size_t> received(topology.size);
  received[topology.rank] = own.size();
  collectives.allgather(writable(received), std::vector(topology.size, sizeof(std::size_t)));
  if (topology.rank != 0) received.assign(topology.size, 0);
  std::vector<std::size_t> sent(topology.size);
  sent[0] = own.size();
  std::string all(std::reduce(received.begin(), received.end()), '\0');
  collectives.alltoall(writable(own), sent, writable(all), received);
  Messages messages;
  for (std::size_t offset = 0; const std::size_t length : received) {
    if (topology.rank == 0) messages.push_back(all.substr(offset, length));
    offset += length;
  }
  return messages;
}

}  // namespace

Messages gather_messages(HierarchicalCollectives& collectives, std::string own) {
  if (collectives.only_stage() != nullptr) return gather_in_shared_memory(collectives, std::move(own));
  Backend& backend = collectives.backend();
  const int width = subtree_width(backend);
  Messages messages = {std::move(own)};
  for (int distance = 1; distance < width && backend.rank() + distance < backend.size(); distance *= 2) {
    const int child = backend.rank() + distance;
    receive_messages(backend, messages, std::min(distance, backend.size() - child), child);
  }
  if (backend.rank() == 0) return messages;
  send_messages(backend, messages, backend.rank() - width);
  return {};
}

std::string broadcast_message(HierarchicalCollectives& collectives, std::string message) {
  if (collectives.only_stage() != nullptr) {
    std::size_t length = message.size();
    collectives.broadcast(writable(std::span(&length, 1)), 0);
    message.resize(length);
    collectives.broadcast(writable(message), 0);
    return message;
  }
  Backend& backend = collectives.backend();
  const int width = subtree_width(backend);
  Messages messages;
  if (backend.rank() == 0) {
    messages.push_back(std::move(message));
  } else {
    receive_messages(backend, messages, 1, backend.rank() - width);
  }
  for (int distance = width / 2; distance > 0; distance /= 2) {
    if (backend.rank() + distance < backend.size()) send_messages(backend, messages, backend.rank() + distance);
  }
  return std::move(messages.front());
}

}  // namespace hvd::detail
