#include "tests/gpu_double/mesh.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <fstream>
#include <optional>
#include <thread>

#include "common/unix_socket.hpp"

namespace gpu_double {
namespace {

using hvd::common::UniqueFd;

void remove_socket(const std::string* path) { ::unlink(path->c_str()); }

std::string framed(const std::string& message) {
  const std::size_t size = message.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + message;
}

std::optional<std::string> take_frame(std::string& unread) {
  std::size_t size = 0;
  if (unread.size() < sizeof size) return std::nullopt;
  std::memcpy(&size, unread.data(), sizeof size);
  if (unread.size() < sizeof size + size) return std::nullopt;
  std::string message = unread.substr(sizeof size, size);
  unread.erase(0, sizeof size + size);
  return message;
}

}  // namespace

Mesh::Mesh(const std::string& path, int rank, int size, const std::atomic<bool>& is_aborted)
    : desertion_mark_(path + ".deserted"),
      death_mark_(path + ".died"),
      rank_(rank),
      is_aborted_(is_aborted),
      peers_(size),
      unread_(size) {
  const auto path_of = [&](int lower, int higher) {
    return path + "." + std::to_string(lower) + "." + std::to_string(higher);
  };
  // Every rank goes through the pairs in the same order.
  for (int peer = 0; peer < rank; ++peer) {
    while (!(peers_[peer] = hvd::common::connect_to(path_of(peer, rank)))) pause();
  }
  for (int peer = rank + 1; peer < size; ++peer) {
    const std::string own = path_of(rank, peer);
    const UniqueFd listener = hvd::common::listen_at(own);
    const hvd::common::CHandle<const std::string, remove_socket> file(&own);
    while (!(peers_[peer] = UniqueFd(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)))) pause();
  }
}

void Mesh::give_up() const { const std::ofstream mark(desertion_mark_); }

void Mesh::pause() const {
  if (is_aborted_) throw Aborted();
  if (::access(death_mark_.c_str(), F_OK) == 0) throw Refused();
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

std::map<int, std::string> Mesh::exchange(std::map<int, std::string> outgoing, const std::set<int>& senders) {
  for (auto& [peer, message] : outgoing) message = framed(message);
  if (auto own = outgoing.extract(rank_)) unread_[rank_] += own.mapped();
  std::map<int, std::string> incoming;
  std::vector<char> block(1 << 18);
  while (!is_aborted_) {
    std::vector<pollfd> awaited;
    for (auto& [peer, rest] : outgoing) {
      rest.erase(
          0, std::max<ssize_t>(::send(peers_[peer].get(), rest.data(), rest.size(), MSG_DONTWAIT | MSG_NOSIGNAL), 0));
      if (!rest.empty()) awaited.push_back({peers_[peer].get(), POLLOUT, 0});
    }
    for (const int peer : senders) {
      if (incoming.contains(peer)) continue;
      const ssize_t count = ::recv(peers_[peer].get(), block.data(), block.size(), MSG_DONTWAIT);
      unread_[peer].append(block.data(), std::max<ssize_t>(count, 0));
      if (auto message = take_frame(unread_[peer])) {
        incoming[peer] = std::move(*message);
        continue;
      }
      if (count == 0) peers_[peer].reset();
      awaited.push_back({peers_[peer].get(), POLLIN, 0});
    }
    if (awaited.empty()) return incoming;
    if (::poll(awaited.data(), awaited.size(), 5) == 0 && ::access(desertion_mark_.c_str(), F_OK) == 0)
      throw Deserted();
  }
  throw Aborted();
}

}  // namespace gpu_double
