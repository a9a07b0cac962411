#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "worker_runtime/backends/gloo/gloo_backend.hpp"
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

  /// Throws Error.
  AgentLink(const std::string& socket_path, int rank);
  ~AgentLink() override;

  /// Call it before any wait. `on_gone` runs on the link's own thread: at once, and again as `due` after the delay.
  void listen(std::function<void(int rank, bool due)> on_gone);

  const protocol::Welcome& welcome() const { return welcome_; }
  const common::UniqueFd& page_file() const { return page_file_; }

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
  protocol::FrameReader frames_;
  std::vector<common::UniqueFd> descriptors_;
  protocol::Welcome welcome_;
  common::UniqueFd page_file_;
  std::function<void(int, bool)> on_gone_;
  std::mutex sending_;

  std::mutex mutex_;
  std::condition_variable answered_;
  std::map<std::string, std::string> answers_;
  std::atomic<bool> ended_ = false;
  std::thread listener_;
};

}  // namespace hvd::detail
