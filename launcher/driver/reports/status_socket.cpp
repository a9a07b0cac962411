#include "launcher/driver/reports/status_socket.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>

#include "common/files.hpp"
#include "common/text.hpp"
#include "common/unix_socket.hpp"
#include "launcher/os/private_directory.hpp"

namespace hvdrun {
namespace {

constexpr std::string_view kStatusSocketName = "/hvdrun-status.socket";
constexpr std::size_t kMaxStatusClients = 64;

}  // namespace

StatusServer::StatusServer(EventLoop& loop, Callback on_asked)
    : loop_(loop), on_asked_(std::move(on_asked)), mailbox_(loop), pause_(loop) {
  const PrivateDirectory directory(temporary_parents());
  const std::string path = directory.path() + std::string(kStatusSocketName);
  listener_ = listen_at(path);
  ::chmod(path.c_str(), 0600);
  removed_file_.reset(::open(path.c_str(), O_PATH | O_CLOEXEC));
  if (!removed_file_) throw_errno("cannot open " + path);
  watch_.emplace(loop, listener_.get());
  watch_->when_readable([this] { accept(); });
}

void StatusServer::accept() {
  UniqueFd client(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  const auto listen_again = [this] { watch_.value().when_readable([this] { accept(); }); };
  // Out of descriptors, the listener would stay readable.
  if (!client) return pause_.after(std::chrono::milliseconds(100), listen_again);
  listen_again();
  const auto peer = peer_of(client.get());
  if (!peer || peer->uid != ::geteuid() || waiting_.size() >= kMaxStatusClients) return;
  waiting_.push_back(std::move(client));
  on_asked_();
}

void StatusServer::answer(std::string document) {
  const SharedBytes bytes = share(std::move(document));
  const auto remove_finished = [this] {
    mailbox_.post([this] { answering_.remove_if([](const auto& one) { return one.idle(); }); });
  };
  for (UniqueFd& client : std::exchange(waiting_, {})) {
    // The oldest client is dropped, since it does not read.
    if (answering_.size() >= kMaxStatusClients) answering_.pop_front();
    answering_
        .emplace_back(
            loop_, std::move(client), [remove_finished](std::size_t) { remove_finished(); }, remove_finished)
        .write(bytes);
  }
}

std::map<int, std::string> find_status_sockets() {
  namespace fs = std::filesystem;
  const std::string ending = std::string(kStatusSocketName) + " (deleted)";
  std::map<int, std::string> sockets;
  std::error_code gone;
  for (fs::directory_iterator process("/proc", gone), end; process != end; process.increment(gone)) {
    const auto pid = parse_number<int>(process->path().filename().string());
    struct stat owner {};
    if (!pid || ::stat(process->path().c_str(), &owner) != 0 || owner.st_uid != ::geteuid()) continue;
    for (fs::directory_iterator fd(process->path() / "fd", gone); fd != end; fd.increment(gone)) {
      if (!fs::read_symlink(fd->path(), gone).string().ends_with(ending)) continue;
      sockets[*pid] = fd->path();
      break;
    }
  }
  return sockets;
}

}  // namespace hvdrun
