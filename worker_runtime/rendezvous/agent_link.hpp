#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "worker_runtime/backends/key_value_store.hpp"
#include "worker_runtime/backends/owning_process.hpp"
#include "worker_runtime/protocol/commit_store.hpp"
#include "worker_runtime/protocol/framing.hpp"
#include "worker_runtime/protocol/worker_messages.hpp"
#include "worker_runtime/rendezvous/departure_queue.hpp"

namespace hvd::detail {

/// A session's connection to its host's agent. Closing it without goodbye() tells the other ranks that this one is
/// gone.
class AgentLink : public KeyValueStore {
 public:
  /// Called on the link's own thread.
  struct Listener {
    DepartureQueue::Listener departed;
    std::function<void(const std::string& reason)> generation_over;
  };

  /// `opening` is a Hello or a Rejoin. Waits for the welcome, or throws Error.
  AgentLink(const std::string& socket_path, const protocol::FromWorker& opening, bool wants_timeline);
  ~AgentLink() override;

  /// Call it before any wait.
  void listen(Listener listener);

  const protocol::Welcome& welcome() const { return welcome_; }
  const common::UniqueFd& page_file() const { return page_file_; }
  /// Empty without a timeline or a profile.
  const common::UniqueFd& trace_file() const { return trace_file_; }
  protocol::StoreFiles take_store_files() { return std::move(store_files_); }
  bool change_is_due() const { return change_is_due_; }
  void announce_run(const protocol::EnteredElasticRun& run) { send(run); }

  void prefetch(const std::string& key) override;
  void put(const std::string& key, const std::string& value) override;
  std::optional<std::string> get(const std::string& key, std::chrono::milliseconds limit,
                                 Interruption& interruption) override;
  /// Waits, without a time limit, until every rank of the job has come to the barrier of this name.
  /// `make_progress` is called every few milliseconds.
  void barrier(const std::string& name, Interruption& interruption, const std::function<void()>& make_progress = {});
  /// Waits until this worker's spans have been written, or for a few seconds if the file takes none.
  void flush_timeline(Interruption& interruption);
  protocol::CommitAnswer find_commit(const protocol::CommitQuery& query, Interruption& interruption);
  /// `bytes` has the part's size. Throws Error.
  void fetch_part(protocol::Stamp stamp, int part, std::span<std::byte> bytes, Interruption& interruption);
  void goodbye() { send(protocol::Goodbye{}); }
  /// From any thread.
  void disconnect();

 private:
  void send(const protocol::FromWorker& message);
  /// Nothing at the end of the connection, or if `limit` passes first.
  std::optional<protocol::ToWorker> receive(std::optional<std::chrono::milliseconds> limit);
  void receive_messages();
  std::optional<std::string> await(const std::string& key, std::chrono::milliseconds limit, Interruption& interruption);
  std::string in_session(const std::string& key) const;

  common::UniqueFd socket_;
  const int descriptor_ = socket_.get();
  ClosedInChildren closed_in_children_{descriptor_};
  protocol::FrameReader frames_;
  std::vector<common::UniqueFd> descriptors_;
  protocol::Welcome welcome_;
  common::UniqueFd page_file_;
  common::UniqueFd trace_file_;
  protocol::StoreFiles store_files_;
  Listener listener_;
  std::atomic<bool> change_is_due_ = false;
  std::mutex sending_;

  std::mutex mutex_;
  std::condition_variable answered_;
  std::map<std::string, std::string> answers_;
  std::set<std::string> asked_;  ///< Keys whose answers have not been taken.
  std::atomic<bool> ended_ = false;
  std::thread thread_;
};

}  // namespace hvd::detail
