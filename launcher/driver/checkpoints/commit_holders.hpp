#pragma once

#include <deque>
#include <map>
#include <set>

#include "launcher/driver/agent_links.hpp"

namespace hvdrun {

/// What the hosts have answered to one survey.
struct CommitOffers {
  std::map<int, wire::CommitOffer> by_host;
  bool lacks_some = false;  ///< Not all have answered in time.

  protocol::Stamp newest() const;
  /// Its holders are hosts.
  std::optional<protocol::CommitChoice> choose() const;
};

/// The agents that have had ranks, and so may hold commits. It asks them, and matches up their answers.
class CommitHolders : NonMovable {
 public:
  CommitHolders(EventLoop& loop, AgentLinks& links) : loop_(loop), links_(links), mailbox_(loop) {}

  void add(int host) { reads_.try_emplace(host); }
  void forget(int host);
  bool has(int host) const { return reads_.contains(host); }
  std::vector<int> hosts() const;
  void send(int host, const wire::ToAgent& message) { links_.send(host, message); }

  /// These two call back later, and always. A host that has missed a survey is waited for only with `awaits_silent`.
  void survey(wire::CommitSurvey survey, bool awaits_silent, std::function<void(const CommitOffers&)> done);
  void read(int host, const protocol::ChunkQuery& query, std::function<void(protocol::Chunk)> done);

  void on(int host, wire::CommitOffer offer);
  void on(int host, protocol::Chunk chunk);

 private:
  struct Survey {
    std::set<int> awaited;
    CommitOffers offers;
    std::function<void(const CommitOffers&)> done;
    std::unique_ptr<Timer> timer;
  };
  using Read = std::pair<protocol::ChunkQuery, std::function<void(protocol::Chunk)>>;

  void conclude_if_answered(std::uint32_t id);
  void fail(Read read);

  EventLoop& loop_;
  AgentLinks& links_;
  Mailbox mailbox_;
  std::map<int, std::deque<Read>> reads_;  ///< By host, with every host.
  std::set<int> silent_;
  std::map<std::uint32_t, Survey> surveys_;
  std::uint32_t last_id_ = 0;
};

}  // namespace hvdrun
