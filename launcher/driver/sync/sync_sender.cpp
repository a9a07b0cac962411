#include "launcher/driver/sync/sync_sender.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <deque>

#include "common/files.hpp"
#include "common/overloaded.hpp"
#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/driver/sync/job_snapshot.hpp"

namespace hvdrun {
namespace {

constexpr std::uint64_t kChunkBytes = 64 << 10;
/// What may be on its way to one host. A keepalive waits behind no more than this.
constexpr std::uint64_t kWindowBytes = 1 << 20;

SharedBytes offer_of(const wire::Snapshot& snapshot) try {
  return share_widely(wire::frame_for_agent(snapshot));
} catch (const protocol::ProtocolError&) {
  throw UsageError("--sync cannot list this many long paths. Name what the job does not need in .hvdignore");
}

}  // namespace

/// The requested objects as one stream. Only for the sender's thread.
class SyncSender::Reader {
 public:
  explicit Reader(std::deque<std::string> paths) : paths_(std::move(paths)) {}

  /// Throws std::runtime_error.
  std::string read(std::size_t count) {
    std::string bytes(count, '\0');
    for (std::size_t filled = 0; filled < count;) {
      if (paths_.empty()) throw std::runtime_error("a stored file is short");
      if (!file_) file_.reset(::open(paths_.front().c_str(), O_RDONLY | O_CLOEXEC));
      const ssize_t got = file_ ? ::read(file_.get(), bytes.data() + filled, count - filled) : -1;
      if (got < 0 && errno != EINTR) throw_errno(paths_.front());
      if (got > 0) filled += got;
      if (got != 0) continue;
      file_.reset();
      paths_.pop_front();
    }
    return bytes;
  }

 private:
  std::deque<std::string> paths_;
  UniqueFd file_;
};

SyncSender::SyncSender(EventLoop& loop, AgentLinks& links, StoredSnapshot snapshot, Listener listener)
    : links_(links),
      snapshot_(std::move(snapshot)),
      listener_(std::move(listener)),
      offer_(offer_of(snapshot_.snapshot)),
      lease_(loop, snapshot_.pin->path()),
      mailbox_(loop),
      progress_timer_(loop) {
  for (const auto* entries : {&snapshot_.snapshot.entries, &snapshot_.snapshot.extras}) {
    for (const FileEntry& entry : *entries) {
      if (is_file(entry.stamp)) sizes_.emplace(entry.content, entry.stamp.size);
    }
  }
}

void SyncSender::on(int host, const std::string& name, const wire::SyncReport& report) {
  if (const auto* opened = std::get_if<wire::CopyOpened>(&report.what)) {
    transfers_[host] = {copies_.size()};
    copies_.push_back({name, opened->directory});
    return listener_.record({"sync", {{"host", name}, {"directory", opened->directory}}});
  }
  const auto found = transfers_.find(host);
  if (found == transfers_.end()) return;
  Transfer& transfer = found->second;
  std::visit(Overloaded{[](const wire::CopyOpened&) {},
                        [&](const wire::FileRequest& request) { begin_sending(host, transfer, request); },
                        [&](const wire::CopyProgress& progress) {
                          transfer.stored = std::min(progress.stored_bytes, transfer.sent);
                          send_more(host, transfer);
                        },
                        [&](const wire::CopyClosed& closed) { copies_[transfer.copy].written = closed; }},
             report.what);
}

void SyncSender::forget(int host) { transfers_.erase(host); }

void SyncSender::begin_sending(int host, Transfer& transfer, const wire::FileRequest& request) {
  std::deque<std::string> paths;
  std::uint64_t total = 0;
  for (const std::string& hash : request.hashes) {
    const auto size = sizes_.find(hash);
    if (size == sizes_.end()) return listener_.failed(host, "its agent asks for a file that was not offered");
    total += size->second;
    paths.push_back(object_path(snapshot_.store, hash));
  }
  transfer = {transfer.copy, std::make_shared<Reader>(std::move(paths)), total};
  listener_.record({"sync_transfer",
                    {{"host", copies_[transfer.copy].host},
                     {"files", static_cast<int>(request.hashes.size())},
                     {"bytes", static_cast<std::int64_t>(total)}}});
  if (!progress_timer_.pending()) progress_timer_.after(kCopyNoticeInterval, [this] { show_progress(); });
  send_more(host, transfer);
}

void SyncSender::send_more(int host, Transfer& transfer) {
  while (transfer.sent < transfer.total && transfer.sent - transfer.stored < kWindowBytes) {
    const std::uint64_t count = std::min(kChunkBytes, transfer.total - transfer.sent);
    transfer.sent += count;
    thread_.enqueue([this, host, count, reader = transfer.reader, to_loop = mailbox_.sender()] {
      SharedBytes frame;
      std::string error;
      try {
        frame = share(wire::frame_for_agent(wire::FileData{reader->read(count)}));
      } catch (const std::runtime_error& failure) {
        error = failure.what();
      }
      to_loop.post([this, host, reader, frame, error] {
        const auto current = transfers_.find(host);
        if (current == transfers_.end() || current->second.reader != reader) return;
        if (frame) return links_.send(host, frame);
        listener_.failed(host, "hvdrun cannot read its snapshot of the directory: " + error);
      });
    });
  }
}

void SyncSender::show_progress() {
  std::uint64_t total = 0;
  std::uint64_t stored = 0;
  std::size_t hosts = 0;
  for (const auto& [host, transfer] : transfers_) {
    total += transfer.total;
    stored += transfer.stored;
    hosts += transfer.stored < transfer.total ? 1 : 0;
  }
  if (hosts == 0) return;
  listener_.log(fmt::format("--sync: sent {} of {} ({}%), {} to go", size_text(stored), size_text(total),
                            100 * stored / total, counted(hosts, "host")));
  progress_timer_.after(kCopyNoticeInterval, [this] { show_progress(); });
}

std::string SyncSender::summary() const {
  constexpr std::size_t kHostsShown = 16;
  std::vector<std::string> lines;
  for (const Copy& copy : copies_) {
    if (copy.written && copy.written->count == 0) continue;
    std::string what = "if any";
    if (copy.written) {
      const std::vector<std::string>& paths = copy.written->first_paths;
      const std::uint64_t more = copy.written->count - paths.size();
      what = printable(join(paths, ", ")) + (more > 0 ? fmt::format(" and {} more", more) : "");
    }
    lines.push_back(fmt::format("  {}:{} ({})", copy.host, printable(copy.directory, 4096), what));
  }
  if (lines.empty()) return "";
  std::sort(lines.begin(), lines.end());
  if (const std::size_t count = lines.size(); count > kHostsShown) {
    lines.resize(kHostsShown);
    lines.push_back(fmt::format("  and likewise on {} more hosts; --events lists all", count - kHostsShown));
  }
  return "the files that the job wrote are in:\n" + join(lines, "\n");
}

}  // namespace hvdrun
