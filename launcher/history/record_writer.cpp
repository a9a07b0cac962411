#include "launcher/history/record_writer.hpp"

#include <fmt/core.h>

#include <condition_variable>
#include <future>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "common/files.hpp"
#include "common/text.hpp"
#include "common/version.hpp"
#include "launcher/history/pruning.hpp"
#include "launcher/history/record_files.hpp"

namespace hvdrun {
namespace {

/// What comes in this time is written together.
constexpr std::chrono::milliseconds kRecordBatchTime{100};
/// Of output that is all kept: with this much unwritten, the batch ends, and further output waits.
constexpr std::size_t kMaxUnwrittenOutput = std::size_t{2} << 20;
/// A disk that takes longer for that much is not waited for until it has caught up.
constexpr std::chrono::seconds kSlowDiskTimeout{10};

/// The values in `env NAME=VALUE PROGRAM` are environment too.
std::vector<std::string> without_environment(std::vector<std::string> command) {
  bool is_for_env = false;
  bool is_flag_value = false;
  for (std::string& word : command) {
    if (std::exchange(is_flag_value, false)) continue;
    const std::size_t equals = word.find('=');
    if (is_for_env && word.starts_with('-')) {
      is_flag_value = word == "--unset" || word == "--chdir" ||
                      (!word.starts_with("--") && word.find_first_of("uC") == word.size() - 1);
    } else if (is_for_env && equals != std::string::npos) {
      word.replace(equals + 1, std::string::npos, "...");
    } else {
      is_for_env = word == "env" || word.ends_with("bin/env");
    }
  }
  return command;
}

}  // namespace

class RecordWriter::Queue {
 public:
  explicit Queue(OutputLimits limits) : limits_(limits) {}

  void change(const std::function<void(RecordUpdate&)>& edit) {
    const std::lock_guard lock(mutex_);
    if (is_closed_) return;
    edit(update_);
    wake_writer(false);
  }

  void add_output(wire::Stream stream, std::string_view text) {
    std::unique_lock lock(mutex_);
    std::string& output = update_.output;
    const auto has_room = [&] { return is_closed_ || is_disk_stuck_ || output.size() < kMaxUnwrittenOutput; };
    if (limits_.keeps_all && !taken_.wait_for(lock, kSlowDiskTimeout, has_room)) is_disk_stuck_ = true;
    if (is_closed_) return;
    encode_output(stream, text, output);
    const std::size_t limit = limits_.keeps_all ? kMaxUnwrittenOutput : limits_.file_bytes;
    if ((!limits_.keeps_all || is_disk_stuck_) && output.size() > 3 * limit) keep_end_of_output(output, limit);
    wake_writer(limits_.keeps_all && output.size() >= limit);
  }

  void flush(std::function<void()> flushed) {
    std::unique_lock lock(mutex_);
    if (is_closed_) {
      lock.unlock();
      return flushed();
    }
    flushed_.push_back(std::move(flushed));
    wake_writer(true);
  }

  void close() {
    std::unique_lock lock(mutex_);
    is_closed_ = true;
    changed_.notify_one();
    taken_.notify_all();
    const auto callbacks = std::exchange(flushed_, {});
    lock.unlock();
    for (const auto& flushed : callbacks) flushed();
  }

  void write_until_closed(const std::function<void(const RecordUpdate&)>& write) {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait_for(lock, kRecordRenewal, [this] { return is_closed_ || has_changed_; });
      changed_.wait_for(lock, kRecordBatchTime, [this] { return is_closed_ || is_urgent_; });
      if (is_closed_) return;
      const RecordUpdate update = std::exchange(update_, {});
      const auto callbacks = std::exchange(flushed_, {});
      has_changed_ = is_urgent_ = is_disk_stuck_ = false;
      taken_.notify_all();
      lock.unlock();
      write(update);
      for (const auto& flushed : callbacks) flushed();
      lock.lock();
    }
  }

 private:
  void wake_writer(bool is_urgent) {
    if (!has_changed_ || (is_urgent && !is_urgent_)) changed_.notify_one();
    has_changed_ = true;
    is_urgent_ |= is_urgent;
  }

  const OutputLimits limits_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::condition_variable taken_;
  RecordUpdate update_;
  std::vector<std::function<void()>> flushed_;
  bool has_changed_ = false;
  bool is_urgent_ = false;
  bool is_disk_stuck_ = false;
  bool is_closed_ = false;
};

RecordWriter::RecordWriter(const RecordPlaces& places, const Summary& summary, std::function<void(std::string)> warn) {
  const OutputLimits limits = summary.is_detached ? kAllOutput : kTailOfOutput;
  queue_ = std::make_shared<Queue>(limits);
  std::vector<std::filesystem::path> candidates = {places.state};
  if (summary.is_detached) candidates.push_back(places.spare);
  std::thread([queue = queue_, candidates, id = summary.id, text = to_text(summary), limits, warn = std::move(warn)] {
    std::string problem;
    for (const std::filesystem::path& place : candidates) {
      std::optional<RecordFiles> files;
      try {
        files.emplace(place, id, text, limits);
      } catch (const std::runtime_error& error) {
        problem += fmt::format("cannot write to {}: {}; ", quote(place.string()), error.what());
        continue;
      }
      if (!problem.empty()) warn(fmt::format("{}the job's record is in {}", problem, quote(place.string())));
      // Beside the writing, which a slow pruning must not hold up. A short job waits for it at the end.
      const std::future<void> pruning = std::async([place] { prune_records(place); });
      bool has_warned = false;
      return queue->write_until_closed([&](const RecordUpdate& update) {
        const int error = files->write(update);
        if (update.is_last) pruning.wait();
        if (error == 0 || std::exchange(has_warned, true)) return;
        warn(fmt::format("cannot write to {}: {}; the job's record will have gaps", quote(place.string()),
                         error_text(error)));
      });
    }
    warn(problem + "the job will have no record. XDG_STATE_HOME names another place");
    queue->close();
  }).detach();
}

RecordWriter::~RecordWriter() { queue_->close(); }

void RecordWriter::set_summary(const Summary& summary) {
  std::string text = to_text(summary);
  queue_->change([&](RecordUpdate& update) {
    update.summary = std::move(text);
    update.is_last = summary.end.has_value();
  });
}

void RecordWriter::add_events(std::string_view lines) {
  queue_->change([&](RecordUpdate& update) { update.events += lines; });
}

void RecordWriter::add_samples(std::string_view lines) {
  queue_->change([&](RecordUpdate& update) { update.samples += lines; });
}

OutputLogReader::Sink RecordWriter::output_sink() const {
  return [queue = queue_](wire::Stream stream, std::string_view text) {
    if (!text.empty()) queue->add_output(stream, text);
  };
}

void RecordWriter::flush(std::function<void()> flushed) { queue_->flush(std::move(flushed)); }

Summary begin_summary(std::string id, std::vector<std::string> command, std::string directory,
                      const Placement& placement) {
  std::set<std::string> hosts;
  for (const Host& host : placement.hosts()) hosts.insert(host.name);
  return {.id = std::move(id),
          .version = std::string(version()),
          .command = without_environment(std::move(command)),
          .directory = std::move(directory),
          .machine = host_name(),
          .process = ProcessIdentity::of(::getpid()).value_or(ProcessIdentity{.pid = ::getpid()}),
          .started = unix_seconds(),
          .hosts = {hosts.begin(), hosts.end()},
          .ranks = placement.rank_count()};
}

}  // namespace hvdrun
