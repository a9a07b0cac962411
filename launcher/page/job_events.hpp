// What a record's events say. Times are seconds since the job's start.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launcher/history/rank_hosts.hpp"
#include "launcher/history/records.hpp"

namespace hvdrun {

struct JobEvents {
  struct Generation {
    RankHosts hosts;
    double launched = 0;
    std::optional<double> first_step;  ///< When that began.
    double ended = 0;                  ///< Its first failure, or else its end.

    double at_work() const { return std::min(first_step.value_or(launched), ended); }
  };
  struct Incident {
    enum class Kind : std::uint8_t { stall, failure, restart, checkpoint, other };
    Kind kind = Kind::other;
    double begin = 0;
    double end = 0;  ///< Of a stall; of a restart, when the ranks were at work again.
    std::string text;
    std::string details;
    bool has_cleared = false;  ///< A stall.
  };
  struct Message {
    double time = 0;
    std::string text;
  };
  struct Goodput {
    double kept_seconds = 0;
    double seconds = 0;
    bool is_exact = false;
  };

  /// Makes the best of a file that is missing or damaged.
  static JobEvents read(const Record& record);

  std::map<int, Generation> generations;
  std::vector<Incident> incidents;  ///< By their beginning.
  std::vector<Message> messages;
  std::optional<Goodput> goodput;
  int damaged_lines = 0;
};

}  // namespace hvdrun
