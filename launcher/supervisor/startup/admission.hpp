#pragma once

#include <optional>
#include <vector>

#include "common/handles.hpp"
#include "launcher/supervisor/startup/network_survey.hpp"

namespace hvdrun {

/// Finds addresses for hosts that join a job, by probing between them and some that are in it already: the `anchors`.
/// An anchor whose address has been proven keeps it.
class Admission : NonMovable {
 public:
  Admission(JobContext& job, std::vector<int> newcomers, std::vector<int> anchors, bool anchors_are_proven);

  const std::vector<int>& newcomers() const { return newcomers_; }
  const std::vector<int>& anchors() const { return anchors_; }
  std::vector<int> members() const;
  /// The addresses that it finds will have been tried from another machine.
  bool proves() const { return proves_; }

  void probes_open(int host, std::uint16_t port);
  void record(int from, const wire::ProbeResult& result);

  /// An anchor that does not answer gives an outcome with broken paths to the newcomers.
  std::optional<NetworkChoice::Outcome> advance();
  Seconds next_deadline() const { return survey_ ? survey_->next_deadline() : anchors_due_; }

 private:
  JobContext& job_;
  std::vector<int> newcomers_;
  std::vector<int> anchors_;
  std::vector<Host> hosts_;
  HostReports reports_;  ///< Of the members only.
  bool proves_;
  std::set<int> awaited_;
  Seconds anchors_due_;
  std::optional<NetworkSurvey> survey_;
};

}  // namespace hvdrun
