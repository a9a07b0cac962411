#include "launcher/agent/pmix/group_relay.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pmix.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "common/blocked_signals.hpp"
#include "common/files.hpp"

namespace hvdrun {
namespace {

constexpr std::uint8_t kConstructGroupCommand = 24;
constexpr std::uint8_t kDestructGroupCommand = 28;
/// A status and the client's index.
constexpr std::size_t kHandshakeReplyBytes = 8;

/// In network byte order. A reply has the tag of its request.
struct PmixHeader {
  std::uint32_t client = 0;
  std::uint32_t tag = 0;
  std::uint32_t bytes = 0;
  std::uint32_t padding = 0;
};

/// Reads a message's values with the library's own decoder.
class PmixUnpacker {
 public:
  explicit PmixUnpacker(std::string& message)
      : buffer_{message.data(), message.data() + message.size(), message.data(), message.size(), message.size()} {}

  bool read(void* values, pmix_data_type_t type, std::int32_t count = 1) {
    return ::PMIx_Data_unpack(nullptr, &buffer_, values, &count, type) == PMIX_SUCCESS;
  }
  bool skip_text() {
    char* text = nullptr;
    const bool is_read = read(static_cast<void*>(&text), PMIX_STRING);
    const CHandle<char, std::free> owner(text);
    return is_read;
  }
  bool skip_members() {
    std::size_t count = 0;
    if (!read(&count, PMIX_SIZE) || count == 0 || count > buffer_.bytes_used) return false;
    std::vector<pmix_proc_t> members(count);
    return read(members.data(), PMIX_PROC, static_cast<std::int32_t>(count));
  }
  std::size_t offset() const { return buffer_.unpack_ptr - buffer_.base_ptr; }

 private:
  pmix_data_buffer_t buffer_;
};

struct GroupRelay {
  UniqueFd client;
  UniqueFd server;
  std::mutex mutex;
  std::map<std::uint32_t, std::string> members_by_tag;  ///< Packed, of the groups that are being made.
};

/// Both requests begin with the command, the group's name and its members.
void translate_request(GroupRelay& relay, std::uint32_t tag, std::string& message) {
  PmixUnpacker unpacker(message);
  std::uint8_t command = 0;
  if (!unpacker.read(&command, PMIX_COMMAND)) return;
  if (command != kConstructGroupCommand && command != kDestructGroupCommand) return;
  if (!unpacker.skip_text()) return;
  const std::size_t start = unpacker.offset();
  if (!unpacker.skip_members()) return;
  if (command == kConstructGroupCommand) {
    const std::lock_guard lock(relay.mutex);
    relay.members_by_tag[tag] = message.substr(start, unpacker.offset() - start);
  } else {
    message.erase(start, unpacker.offset() - start);
  }
}

void translate_reply(GroupRelay& relay, std::uint32_t tag, std::string& message) {
  const std::lock_guard lock(relay.mutex);
  const auto members = relay.members_by_tag.extract(tag);
  if (!members) return;
  PmixUnpacker unpacker(message);
  pmix_status_t status = PMIX_SUCCESS;
  if (unpacker.read(&status, PMIX_STATUS)) message.insert(unpacker.offset(), members.mapped());
}

/// Returns false if the connection ends first.
bool receive_all(int socket, void* buffer, std::size_t size) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t count = ::recv(socket, static_cast<char*>(buffer) + done, size - done, 0);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    if (count > 0) done += count;
  }
  return true;
}

/// One direction: the handshake as it is, and then each message translated.
void relay_messages(const std::shared_ptr<GroupRelay>& relay, int from, int to, std::size_t handshake_bytes,
                    void (*translate)(GroupRelay&, std::uint32_t, std::string&)) {
  std::string message(handshake_bytes, '\0');
  bool is_open = receive_all(from, message.data(), message.size()) && write_all(to, message) == 0;
  PmixHeader header;
  while (is_open && receive_all(from, &header, sizeof header)) {
    message.resize(ntohl(header.bytes));
    if (!receive_all(from, message.data(), message.size())) break;
    translate(*relay, header.tag, message);
    header.bytes = htonl(static_cast<std::uint32_t>(message.size()));
    message.insert(0, reinterpret_cast<const char*>(&header), sizeof header);
    is_open = write_all(to, message) == 0;
  }
  // The other side then closes, which ends the other thread.
  ::shutdown(to, SHUT_WR);
}

}  // namespace

bool needs_group_relay(std::string_view client_version) {
  return client_version.starts_with("5.") && std::string_view(::PMIx_Get_version()).starts_with("OpenPMIx 4.2.2");
}

UniqueFd start_group_relay(UniqueFd client, std::size_t handshake_bytes) {
  const int on = 1;
  ::setsockopt(client.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  auto [relay_side, server_side] = socket_pair();
  const auto relay = std::make_shared<GroupRelay>();
  relay->client = std::move(client);
  relay->server = std::move(relay_side);
  const int client_fd = relay->client.get();
  const int server_fd = relay->server.get();
  const BlockedSignals blocked;
  std::thread(relay_messages, relay, client_fd, server_fd, handshake_bytes, translate_request).detach();
  std::thread(relay_messages, relay, server_fd, client_fd, kHandshakeReplyBytes, translate_reply).detach();
  return std::move(server_side);
}

}  // namespace hvdrun
