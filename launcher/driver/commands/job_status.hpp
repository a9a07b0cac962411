// A status document, as the tables need it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launcher/base/namespace.hpp"

namespace hvdrun {

/// All its text is printable.
struct JobStatus {
  struct Gpu {
    int index = 0;
    std::optional<double> percent;
    std::optional<double> memory_bytes;
    std::string problem;  ///< "Xid 79 on GPU 3".
  };
  struct Rank {
    int rank = 0;
    std::string host;
    std::optional<double> pid;
    std::string state;
    std::optional<double> step;
    std::optional<double> step_seconds;
    std::optional<double> busy_seconds;
    std::optional<double> cpu_percent;
    std::optional<double> memory_bytes;
    std::string waits_in;
    double waited_seconds = 0;
    bool holds_limits = false;
    bool is_straggler = false;
    std::optional<double> gpu;
  };

  /// Throws std::exception.
  static JobStatus parse(const std::string& document);

  /// The rank's own, if that is known, and otherwise all of its host's.
  std::vector<Gpu> gpus_of(const Rank& rank) const;

  std::string title;     ///< "job X (pid 42), running after 95 s: ./train".
  std::string shortage;  ///< Why it waits for slots, if it does.
  std::vector<Rank> ranks;
  std::map<std::string, std::vector<Gpu>> gpus;  ///< By host.
};

/// "straggler: busy for 200 ms".
std::string straggler_note(const JobStatus::Rank& rank);
/// "allreduce 'fc1' for 12 s".
std::string wait_text(const std::string& operation, double seconds);

/// A row for each rank.
std::string status_table(const JobStatus& job);

}  // namespace hvdrun
