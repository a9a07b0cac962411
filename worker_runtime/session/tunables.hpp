#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "common/environment.hpp"
#include "worker_runtime/session/log.hpp"
#include "worker_runtime/tuning/autotuner.hpp"

namespace hvd::detail {

enum class Choice : std::uint8_t { automatic, on, off };

/// These must be equal on all ranks, so rank 0's values are used.
struct SharedTunables {
  std::uint64_t fusion_bytes = std::uint64_t{64} << 20;
  std::uint64_t cache_capacity = 1024;
  std::uint64_t nccl_streams = 1;
  Choice hierarchical_allreduce = Choice::automatic;
  Choice torus_allreduce = Choice::automatic;
  Choice hierarchical_allgather = Choice::automatic;
};

struct Tunables {
  /// A link between hosts idles while a tensor in host memory is held back, so for those the default is short. Within a
  /// host or on a GPU, more rounds would take time from the program's own computing.
  double cycle_ms(bool is_between_hosts) const { return chosen_cycle_ms.value_or(is_between_hosts ? 0.2 : 1); }

  SharedTunables shared;
  std::optional<double> chosen_cycle_ms;
  double gloo_timeout_seconds = 30;
  bool stall_check = true;
  double stall_warning_seconds = 60;
  bool mpi_threads_disabled = false;
  std::vector<int> thread_cores;  ///< By local rank; a single one serves all.
  LogLevel log_level = LogLevel::warning;
  bool log_time = true;

  bool autotune = false;
  AutotuneRules autotune_rules;
  std::string autotune_log;
  std::vector<TunedParameter> unset_parameters;  ///< The user has given them no value.
  std::string timeline{};                        ///< A path, or DYNAMIC.
  bool mark_cycles = false;
};

/// From Horovod's variables. Throws UsageError, naming the variable.
Tunables read_tunables(const common::Environment& variables);

}  // namespace hvd::detail
