#include "launcher/agent/rendezvous/pmix_group_relay.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pmix.h>

#include <cstring>
#include <vector>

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

UniqueFd relay_end(int socket) {
  const int on = 1;
  ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  set_non_blocking(socket);
  return duplicate(socket);
}

}  // namespace

bool PmixGroupRelay::is_needed_for(std::string_view client_version) {
  return client_version.starts_with("5.") && std::string_view(::PMIx_Get_version()).starts_with("OpenPMIx 4.2.2");
}

PmixGroupRelay::PmixGroupRelay(EventLoop& loop, UniqueFd client, UniqueFd server, std::size_t handshake_bytes,
                               Callback on_end)
    : on_end_(std::move(on_end)),
      requests_{handshake_bytes},
      replies_{kHandshakeReplyBytes},
      to_client_(
          loop, relay_end(client.get()), [](std::size_t) {}, [] {}),
      to_server_(
          loop, relay_end(server.get()), [this](std::size_t) { end_when_written(); }, [this] { hang_up(true); }),
      from_client_(
          loop, std::move(client),
          [this](std::string_view bytes) { pass_on(bytes, requests_, &PmixGroupRelay::translate_request, to_server_); },
          [this] { hang_up(false); }),
      from_server_(
          loop, std::move(server),
          [this](std::string_view bytes) { pass_on(bytes, replies_, &PmixGroupRelay::translate_reply, to_client_); },
          [this] { hang_up(true); }) {}

void PmixGroupRelay::pass_on(std::string_view bytes, Direction& direction, Translation translate, FdWriter& writer) {
  std::string ready(bytes.substr(0, direction.unframed_bytes));
  direction.unframed_bytes -= ready.size();
  std::string& unread = direction.unread.append(bytes.substr(ready.size()));
  while (unread.size() >= sizeof(PmixHeader)) {
    PmixHeader header;
    std::memcpy(&header, unread.data(), sizeof header);
    const std::size_t size = ntohl(header.bytes);
    if (unread.size() < sizeof header + size) break;
    std::string message = unread.substr(sizeof header, size);
    unread.erase(0, sizeof header + size);
    (this->*translate)(header.tag, message);
    header.bytes = htonl(static_cast<std::uint32_t>(message.size()));
    ready.append(reinterpret_cast<const char*>(&header), sizeof header).append(message);
  }
  if (!ready.empty()) writer.write(share(std::move(ready)));
}

/// Both requests begin with the command, the group's name and its members.
void PmixGroupRelay::translate_request(std::uint32_t tag, std::string& message) {
  PmixUnpacker unpacker(message);
  std::uint8_t command = 0;
  if (!unpacker.read(&command, PMIX_COMMAND)) return;
  if (command != kConstructGroupCommand && command != kDestructGroupCommand) return;
  if (!unpacker.skip_text()) return;
  const std::size_t start = unpacker.offset();
  if (!unpacker.skip_members()) return;
  if (command == kConstructGroupCommand) {
    members_by_tag_[tag] = message.substr(start, unpacker.offset() - start);
  } else {
    message.erase(start, unpacker.offset() - start);
  }
}

void PmixGroupRelay::translate_reply(std::uint32_t tag, std::string& message) {
  const auto members = members_by_tag_.extract(tag);
  if (!members) return;
  PmixUnpacker unpacker(message);
  pmix_status_t status = PMIX_SUCCESS;
  if (unpacker.read(&status, PMIX_STATUS)) message.insert(unpacker.offset(), members.mapped());
}

void PmixGroupRelay::hang_up(bool is_server) {
  has_hung_up_ = true;
  if (is_server) is_server_gone_ = true;
  end_when_written();
}

void PmixGroupRelay::end_when_written() {
  if (has_hung_up_) on_end_();
}

}  // namespace hvdrun
