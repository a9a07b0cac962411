#include "launcher/agent/python/python_worker.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "common/files.hpp"
#include "launcher/agent/workers/process_table.hpp"

namespace hvdrun {
namespace {

/// The main thread comes last in a dump, and has at most 100 frames there.
constexpr off_t kDumpBytesRead = 64 << 10;
/// For a script around Python to pass its status on.
constexpr protocol::Instant kErrorLifetimeNs = 5'000'000'000;

}  // namespace

PythonWorker::PythonWorker(pid_t pid, std::string directory)
    : pid_(pid), directory_(std::move(directory)), dump_file_(::memfd_create("hvd-stacks", MFD_CLOEXEC)) {
  if (!dump_file_) throw_errno("cannot create a file for Python's stacks");
}

void PythonWorker::refresh_stack() const {
  // The hook's descriptor shares this offset.
  if (::ftruncate(dump_file_.get(), 0) != 0 || ::lseek(dump_file_.get(), 0, SEEK_SET) != 0) return;
  // faulthandler reads the frames without a lock, which is safe only while no Python code runs.
  if (!sampler_ || !is_connected() || !page().python.is_stale()) return;
  const std::optional<Process> process = read_process(pid_);
  // The signal would end a program that has reset its handlers.
  if (process && !process->is_stopped() && catches_signal(pid_, sampler_->signal))
    ::syscall(SYS_tgkill, pid_, sampler_->thread, sampler_->signal);
}

std::string PythonWorker::dump() const {
  if (!page().python.is_stale()) return "";
  const off_t end = ::lseek(dump_file_.get(), 0, SEEK_CUR);
  std::string text(std::clamp<off_t>(end, 0, kDumpBytesRead), '\0');
  text.resize(std::max<ssize_t>(::pread(dump_file_.get(), text.data(), text.size(), end - std::ssize(text)), 0));
  return text;
}

PythonStack PythonWorker::stack() const {
  const std::string dumped = dump();
  return parse_python_stack(dumped.empty() ? page().python.stack() : dumped, directory_);
}

wire::PythonPosition PythonWorker::position() const {
  PythonStack now = stack();
  const bool has_dump = !dump().empty();
  const bool is_stopped = read_process(pid_).value_or(Process{}).is_stopped();
  return {std::move(now.activity), std::move(now.location), has_dump,
          is_stopped || (!has_dump && page().python.is_stale())};
}

wire::RecordedError PythonWorker::error(pid_t rank_pid) const {
  const bool is_recent = !disconnected_at_ || protocol::precise_instant() - *disconnected_at_ < kErrorLifetimeNs;
  return pid_ == rank_pid || is_recent ? error_ : wire::RecordedError{};
}

}  // namespace hvdrun
