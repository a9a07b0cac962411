#include "launcher/driver/reports/job_socket.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "common/files.hpp"
#include "common/text.hpp"
#include "common/unix_socket.hpp"
#include "launcher/history/job_id.hpp"
#include "launcher/history/process_identity.hpp"
#include "launcher/os/private_directory.hpp"

namespace hvdrun {
namespace {

constexpr std::size_t kMaxJobClients = 64;

RunningJob sockets_of(int pid) {
  constexpr std::string_view kRemoved = " (deleted)";
  RunningJob job{pid};
  std::error_code gone;
  for (std::filesystem::directory_iterator fd("/proc/" + std::to_string(pid) + "/fd", gone), end; fd != end;
       fd.increment(gone)) {
    std::string name = std::filesystem::read_symlink(fd->path(), gone).filename();
    if (!name.ends_with(kRemoved)) continue;
    name.resize(name.size() - kRemoved.size());
    if (name == kStatusSocketName) job.status_socket = fd->path();
    if (!name.starts_with(kStacksSocketPrefix) || !is_job_id(name.substr(kStacksSocketPrefix.size()))) continue;
    job.stacks_socket = fd->path();
    job.id = name.substr(kStacksSocketPrefix.size());
  }
  return job;
}

}  // namespace

JobSocket::JobSocket(EventLoop& loop, std::string_view name, Callback on_asked)
    : loop_(loop), on_asked_(std::move(on_asked)), mailbox_(loop), pause_(loop) {
  const PrivateDirectory directory(temporary_parents());
  const std::string path = directory.path() + "/" + std::string(name);
  listener_ = listen_at(path);
  ::chmod(path.c_str(), 0600);
  removed_file_.reset(::open(path.c_str(), O_PATH | O_CLOEXEC));
  const int error = errno;
  ::unlink(path.c_str());
  if (!removed_file_) throw std::system_error(error, std::generic_category(), "cannot open " + path);
  watch_.emplace(loop, listener_.get());
  watch_->when_readable([this] { accept(); });
}

void JobSocket::accept() {
  UniqueFd client(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  const auto listen_again = [this] { watch_.value().when_readable([this] { accept(); }); };
  // Out of descriptors, the listener would stay readable.
  if (!client) return pause_.after(std::chrono::milliseconds(100), listen_again);
  listen_again();
  const auto peer = peer_of(client.get());
  if (!peer || peer->uid != ::geteuid() || waiting_.size() >= kMaxJobClients) return;
  waiting_.push_back(std::move(client));
  on_asked_();
}

void JobSocket::answer(std::string document) {
  const SharedBytes bytes = share(std::move(document));
  const auto remove_finished = [this] {
    mailbox_.post([this] { answering_.remove_if([](const auto& one) { return one.idle(); }); });
  };
  for (UniqueFd& client : std::exchange(waiting_, {})) {
    // The oldest client is dropped, since it does not read.
    if (answering_.size() >= kMaxJobClients) answering_.pop_front();
    answering_
        .emplace_back(
            loop_, std::move(client), [remove_finished](std::size_t) { remove_finished(); }, remove_finished)
        .write(bytes);
  }
}

std::vector<RunningJob> find_running_jobs() {
  std::vector<RunningJob> jobs;
  std::error_code gone;
  for (std::filesystem::directory_iterator process("/proc", gone), end; process != end; process.increment(gone)) {
    const auto pid = parse_number<int>(process->path().filename().string());
    struct stat owner {};
    if (!pid || ::stat(process->path().c_str(), &owner) != 0 || owner.st_uid != ::geteuid()) continue;
    RunningJob job = sockets_of(*pid);
    if (!job.status_socket.empty()) jobs.push_back(std::move(job));
  }
  // A child of a driver has its descriptors for a moment.
  std::set<int> pids;
  for (const RunningJob& job : jobs) pids.insert(job.pid);
  std::erase_if(jobs, [&](const RunningJob& job) {
    const std::optional<int> parent = parent_of(job.pid);
    return !parent || pids.contains(*parent);
  });
  std::ranges::sort(jobs, {}, &RunningJob::pid);
  return jobs;
}

}  // namespace hvdrun
