#include "common/unix_socket.hpp"

#include <array>
#include <cerrno>
#include <cstring>

#include "common/files.hpp"

namespace hvd::common {
namespace {

constexpr std::size_t kMaxDescriptors = 5;

struct DescriptorMessage {
  DescriptorMessage(char* bytes, std::size_t size, std::size_t descriptors) : data{bytes, size} {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = CMSG_SPACE(descriptors * sizeof(int));
  }

  iovec data;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxDescriptors * sizeof(int))> control{};
  msghdr header{};
};

int call_with_path(int (*call)(int, const sockaddr*, socklen_t), const UniqueFd& socket, const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address);
}

}  // namespace

UniqueFd listen_at(const std::string& path) {
  UniqueFd listener(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!listener || call_with_path(::bind, listener, path) != 0 || ::listen(listener.get(), SOMAXCONN) != 0) {
    throw_errno("cannot listen on " + path);
  }
  return listener;
}

UniqueFd connect_to(const std::string& path, int flags) {
  UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0));
  if (socket && call_with_path(::connect, socket, path) != 0) {
    const int error = errno;
    socket.reset();
    errno = error;
  }
  return socket;
}

std::optional<ucred> peer_of(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? std::optional(peer) : std::nullopt;
}

bool send_with_descriptors(int socket, std::string_view bytes, std::span<const int> descriptors) {
  if (descriptors.size() > kMaxDescriptors) return false;
  DescriptorMessage message(const_cast<char*>(bytes.data()), bytes.size(), descriptors.size());
  const cmsghdr part{CMSG_LEN(descriptors.size_bytes()), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(message.control.data(), &part, sizeof part);
  std::memcpy(&message.control.at(CMSG_LEN(0)), descriptors.data(), descriptors.size_bytes());
  return ::sendmsg(socket, &message.header, MSG_NOSIGNAL | MSG_DONTWAIT) == std::ssize(bytes);
}

ssize_t receive_with_descriptors(int socket, std::span<char> bytes, std::vector<UniqueFd>& descriptors) {
  DescriptorMessage message(bytes.data(), bytes.size(), kMaxDescriptors);
  const ssize_t count = ::recvmsg(socket, &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  const cmsghdr* part = count > 0 ? CMSG_FIRSTHDR(&message.header) : nullptr;
  if (part == nullptr || part->cmsg_type != SCM_RIGHTS) return count;
  for (std::size_t offset = CMSG_LEN(0); offset < part->cmsg_len; offset += sizeof(int)) {
    int fd = -1;
    std::memcpy(&fd, &message.control.at(offset), sizeof fd);
    descriptors.emplace_back(fd);
  }
  return count;
}

}  // namespace hvd::common
