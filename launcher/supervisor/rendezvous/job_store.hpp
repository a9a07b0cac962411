#pragma once

#include <map>
#include <string>
#include <vector>

#include "launcher/supervisor/actions.hpp"

namespace hvdrun {

/// The job-wide side of libhvd's sessions: the key-value store, and who has left which session.
class JobStore {
 public:
  /// Each departure goes to every host, and when a large job fails, every rank departs. So further ones are batched.
  static constexpr int kMaxUnbatched = 64;

  /// These two return the answer to send, if there is one yet.
  std::optional<action::Send> put(const protocol::StoreEntry& entry);
  std::optional<action::Send> get(int host, const protocol::StoreQuery& query);

  /// These two return the departures to send to every host now. One that concerns no session that has been
  /// opened is held back, so the ordinary end of a job costs no message.
  std::vector<wire::Departure> opened(int session);
  std::vector<wire::Departure> departed(const wire::Departure& departure);
  std::vector<wire::Departure> take_batches();

 private:
  std::map<std::string, std::string> values_;
  std::map<std::string, std::vector<int>> askers_;
  int latest_session_ = -1;
  std::multimap<int, wire::Departure> held_;  ///< By session.
  int announced_ = 0;
  std::map<std::pair<int, bool>, wire::Departure> batches_;
};

}  // namespace hvdrun
