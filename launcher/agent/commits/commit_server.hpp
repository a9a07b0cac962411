#pragma once

#include "launcher/agent/commits/commit_stores.hpp"
#include "launcher/agent/context.hpp"

namespace hvdrun {

/// Gives the driver this host's commits, while the workers go on making new ones; see wire/commits.hpp.
class CommitServer : NonMovable {
 public:
  CommitServer(const AgentContext& agent, const CommitStores& stores) : agent_(agent), stores_(stores) {}

  void on(const wire::CommitSurvey& survey);
  void on(const wire::SaveParts& order);
  void on(const protocol::ChunkQuery& query);
  void on(const wire::ReleaseCommits& release);
  /// Once the workers are gone. Calls back when the driver has taken what it needs, or is lost.
  void hand_over(Callback done);
  void driver_lost();

 private:
  void offer_when_ready(const wire::CommitSurvey& survey, Timer::Clock::time_point deadline);
  wire::CommitOffer make_offer(const wire::CommitSurvey& survey) const;
  void release_all_but(const std::vector<SharedStore>& needed);

  const AgentContext& agent_;
  const CommitStores& stores_;
  std::vector<SharedStore> pinned_;
  std::map<std::pair<protocol::Stamp, int>, SharedStore> sources_;  ///< Of the larger parts that are being saved.
  std::map<std::pair<protocol::Stamp, int>, std::string> copies_;   ///< Of the small ones.
  Timer poll_{agent_.loop};
  Mailbox mailbox_{agent_.loop};
  bool is_final_ = false;
  bool has_lost_driver_ = false;
  Callback handed_over_;
};

}  // namespace hvdrun
