#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "worker_runtime/backends/key_value_store.hpp"
#include "worker_runtime/backends/owning_process.hpp"
#include "worker_runtime/protocol/commit_store.hpp"
#include "worker_runtime/protocol/framing.hpp"
#include "worker_runtime/protocol/worker_messages.hpp"

namespace hvd::detail {

/// A session's connection to its host's agent. Closing it without goodbye() tells the other ranks that this one is
/// gone.
class AgentLink : public KeyValueStore {
 public:
  /// A rank may leave while its peers still finish its last operation, and a rank that fails should be on record
  /// before they fail too. So its peers are only interrupted after this long.
  static constexpr std::chrono::milliseconds kGoingDelay{1000};

  /// Called on the link's own thread.
  struct Listener {
    std::function<void(int rank, bool due)> gone;  ///< At once, and again as `due` after the delay.
    std::function<void(const std::string& reason)> generation_over;
  };

  /// `opening` is a Hello or a Rejoin. Waits for the welcome, or throws Error.
  AgentLink(const std::string& socket_path, const protocol::FromWorker& opening);
  ~AgentLink() override;

  /// Call it before any wait.
  void listen(Listener listener);

  const protocol::Welcome& welcome() const { return welcome_; }
  const common::UniqueFd& page_file() const { return page_file_; }
  /// Empty without a timeline or a profile.
  const common::UniqueFd& trace_file() const { return trace_file_; }
  protocol::StoreFiles take_store_files() { return std::move(store_files_); }
  bool change_is_due() const { return change_is_due_; }
  void announce(const protocol::InRun& run) { send(run); }

  void put(const std::string& key, const std::string& value) override;
  std::optional<std::string> get(const std::string& key, std::chrono::milliseconds limit,
                                 Interruption& interruption) override;
  /// Waits, without a time limit, until every rank of the job has come to the meeting of this name.
  /// `meanwhile` is called every few milliseconds.
  void meet(const std::string& name, Interruption& interruption, const std::function<void()>& meanwhile = {});
  void goodbye() { send(protocol::Goodbye{}); }

 private:
  void send(const protocol::FromWorker& message);
  /// Nothing at the end of the connection, or if `limit` passes first.
  std::optional<protocol::ToWorker> receive(std::optional<std::chrono::milliseconds> limit);
  void take_messages();
  std::optional<std::string> await(const std::string& key, std::chrono::milliseconds limit, Interruption& interruption);
  std::string in_session(const std::string& key) const;

  common::UniqueFd socket_;
  std::optional<ClosedInChildren> closed_in_children_;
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
  std::atomic<bool> ended_ = false;
  std::thread thread_;
};

}  // namespace hvd::detail
