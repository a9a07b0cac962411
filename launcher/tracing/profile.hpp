#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "launcher/supervisor/actions.hpp"

namespace hvdrun {

struct ProfileReport {
  std::string text;
  std::vector<action::LogEvent> records;
};

/// Adds up what the ranks have recorded, for --profile.
class Profile {
 public:
  /// Names that contain one of these words get no row.
  explicit Profile(std::vector<std::string> skipped_words) : skipped_words_(std::move(skipped_words)) {}

  void add(const std::string& host, const wire::TraceChunk& chunk);
  /// `size` is the most ranks that the job has had.
  ProfileReport report(int size) const;

 private:
  using NameKey = std::tuple<protocol::SpanRole, std::string, std::string>;
  struct Source {
    std::string host;
    std::vector<const NameKey*> names;
    std::vector<protocol::Tally> tallies;
    protocol::Totals totals;
    bool is_from_hook = false;
  };
  /// Seconds. A process that has changed its rank counts under its last.
  struct RankSums {
    double recorded = 0;
    double reading = 0;
    double waiting = 0;
    double steps = 0;
    double samples = 0;
    double forward = 0;
    double backward = 0;
    double optimizer = 0;
    double operator_steps = 0;

    double busy() const { return std::max(recorded - waiting, 0.0); }
    double computing() const { return std::max(busy() - reading, 0.0); }
    double phases() const { return forward + backward + optimizer; }
    void add(const protocol::Totals& totals);
  };
  using Ranks = std::map<std::pair<int, std::string>, RankSums>;

  using Entries = std::vector<std::pair<NameKey, protocol::Tally>>;

  /// A worker's hook and its session record the same time, so only one of them counts.
  bool counts_hook_of(int worker) const;
  /// PyTorch's operators, or all the others. The most time comes first.
  Entries entries(bool of_operators) const;
  void add_rows(const RankSums& all, ProfileReport& report) const;
  void add_operators(const RankSums& all, ProfileReport& report) const;
  static void add_phases(const Ranks& ranks, ProfileReport& report);
  static void add_ranks(const Ranks& ranks, ProfileReport& report);

  std::vector<std::string> skipped_words_;
  std::map<NameKey, protocol::Tally> names_;  ///< The sums are those of the sessions that have ended.
  std::map<std::pair<int, int>, Source> sources_;
};

}  // namespace hvdrun
