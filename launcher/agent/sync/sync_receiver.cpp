#include "launcher/agent/sync/sync_receiver.hpp"

#include <fmt/chrono.h>

#include <atomic>
#include <deque>
#include <filesystem>
#include <stdexcept>

#include "common/text.hpp"
#include "launcher/agent/sync/copy_layout.hpp"
#include "launcher/sync/job_copy.hpp"

namespace hvdrun {

/// All but cancel() runs on the receiver's thread.
class SyncReceiver::Transfer {
 public:
  Transfer(const AgentContext& agent, Mailbox::Sender to_loop, wire::Snapshot snapshot, JobCommand command, Done done)
      : send_(agent.send),
        to_loop_(std::move(to_loop)),
        job_name_(
            fmt::format("{:%Y%m%d-%H%M%S}-{}", fmt::gmtime(snapshot.taken_at / 1'000'000'000), agent.host.node_name)),
        snapshot_(std::move(snapshot)),
        command_(std::move(command)),
        done_(std::move(done)) {}

  void cancel() { is_cancelled_ = true; }

  /// Takes a step of the copying, unless that is over.
  void attempt(const Callback& step) {
    try {
      if (done_) step();
    } catch (const std::exception& error) {
      finish(fmt::format("cannot copy the job's files to it: {}", printable(error.what(), 1000)));
    }
  }

  void begin() {
    layout_ = CopyLayout::choose(snapshot_, command_);
    if (!layout_) return finish("");
    std::vector<FileEntry> entries = layout_->entries();
    // Room for the objects and for the copy.
    SyncStore store = SyncStore::open(2 * total_bytes(entries), true);
    copy_.emplace(std::move(store), layout_->project(), job_name_, std::move(entries), [this] { on_progress(); });
    report({wire::CopyOpened{layout_->job_directory(copy_->directory())}});
    wire::FileRequest request;
    for (FileEntry& file : copy_->begin()) {
      request.hashes.push_back(file.content);
      awaited_.push_back(std::move(file));
    }
    if (awaited_.empty()) return complete();
    report({std::move(request)});
  }

  void store(std::string_view bytes) {
    stored_bytes_ += bytes.size();
    while (!bytes.empty()) {
      if (awaited_.empty()) throw std::runtime_error("more came than was asked for");
      const FileEntry& file = awaited_.front();
      if (!writer_) writer_.emplace(copy_.value().store());
      const std::string_view part = bytes.substr(0, file.stamp.size - writer_->size());
      writer_->append(part);
      bytes.remove_prefix(part.size());
      if (writer_->size() < file.stamp.size) break;
      if (writer_->finish() != file.content) throw std::runtime_error(file.path + " has arrived damaged");
      writer_.reset();
      awaited_.pop_front();
    }
    report({wire::CopyProgress{stored_bytes_}});
    if (awaited_.empty()) complete();
  }

  void close() try {
    done_ = {};
    writer_.reset();
    if (!copy_) return;
    wire::CopyClosed written = copy_->close();
    const std::string job_directory = layout_.value().job_directory(copy_->directory());
    for (std::string& path : written.first_paths) {
      path = (std::filesystem::path(copy_->directory()) / path).lexically_relative(job_directory);
    }
    report({std::move(written)});
  } catch (const std::exception&) {
    // The copy stays as it is, and the driver says where.
  }

 private:
  static constexpr std::chrono::milliseconds kProgressInterval{100};

  void complete() {
    copy_.value().complete();
    command_ = layout_.value().relocate(std::move(command_), copy_->directory());
    finish("");
  }

  void finish(const std::string& error) {
    to_loop_.post([done = std::exchange(done_, {}), command = command_, error] { done(command, error); });
  }

  void on_progress() {
    if (is_cancelled_ && done_) throw std::runtime_error("the job has ended");
    if (Timer::Clock::now() < last_report_ + kProgressInterval) return;
    report({wire::CopyProgress{stored_bytes_}});
  }

  void report(wire::SyncReport report) {
    last_report_ = Timer::Clock::now();
    to_loop_.post([send = send_, report = std::move(report)] { send(report); });
  }

  SendToDriver send_;
  Mailbox::Sender to_loop_;
  std::string job_name_;
  wire::Snapshot snapshot_;
  JobCommand command_;
  Done done_;  ///< Until the copying is over.
  std::atomic<bool> is_cancelled_ = false;
  std::optional<CopyLayout> layout_;
  std::optional<JobCopy> copy_;
  std::deque<FileEntry> awaited_;
  std::optional<ObjectWriter> writer_;
  std::uint64_t stored_bytes_ = 0;
  Timer::Clock::time_point last_report_;
};

SyncReceiver::SyncReceiver(const AgentContext& agent, wire::Snapshot snapshot, JobCommand command, Done done)
    : mailbox_(agent.loop),
      transfer_(std::make_shared<Transfer>(agent, mailbox_.sender(), std::move(snapshot), std::move(command),
                                           std::move(done))) {
  thread_.enqueue([transfer = transfer_] { transfer->attempt([&] { transfer->begin(); }); });
}

void SyncReceiver::on(wire::FileData data) {
  thread_.enqueue(
      [transfer = transfer_, bytes = std::move(data.bytes)] { transfer->attempt([&] { transfer->store(bytes); }); });
}

void SyncReceiver::close(Callback closed) {
  transfer_->cancel();
  thread_.enqueue([transfer = transfer_, to_loop = mailbox_.sender(), closed = std::move(closed)] {
    transfer->close();
    to_loop.post(closed);
  });
}

}  // namespace hvdrun
