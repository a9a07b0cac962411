#include "worker_runtime/session/tunables.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <hvd/error.hpp>

#include "common/text.hpp"

namespace hvd::detail {
namespace {

/// Each has communicators of its own, with their buffers.
constexpr std::uint64_t kMaxNcclStreams = 16;

class VariableReader {
 public:
  explicit VariableReader(const common::Environment& variables) : variables_(variables) {}

  template <class Number>
  void read(const char* name, Number& value) const {
    if (const auto text = common::lookup(variables_, name)) value = number<Number>(name, *text);
  }

  void read(const char* name, std::optional<double>& value) const {
    if (const auto text = common::lookup(variables_, name)) value = number<double>(name, *text);
  }

  void read(const char* name, Choice& choice) const {
    if (const auto text = common::lookup(variables_, name))
      choice = number<int>(name, *text) > 0 ? Choice::on : Choice::off;
  }

  bool is_on(const char* name) const {
    Choice choice = Choice::off;
    read(name, choice);
    return choice == Choice::on;
  }

  void read(const char* name, std::vector<int>& list) const {
    const auto text = common::lookup(variables_, name);
    if (!text) return;
    list.clear();
    for (const std::string_view item : common::split(*text, ',')) list.push_back(number<int>(name, item));
  }

  void read(const char* name, LogLevel& level) const {
    const auto text = common::lookup(variables_, name);
    if (!text) return;
    constexpr std::array<std::string_view, 6> kNames = {"trace", "debug", "info", "warning", "error", "fatal"};
    const auto* found = std::find(kNames.begin(), kNames.end(), common::lower_case(*text));
    if (found == kNames.end()) refuse(name, *text, "TRACE, DEBUG, INFO, WARNING, ERROR or FATAL");
    level = static_cast<LogLevel>(found - kNames.begin());
  }

 private:
  template <class Number>
  static Number number(const char* name, std::string_view text) {
    const auto value = common::parse_number<Number>(common::trim(text));
    // Also false for NaN. The bound keeps a time in nanoseconds within 64 bits.
    const bool fits =
        value && static_cast<double>(*value) >= 0 && (std::is_integral_v<Number> || static_cast<double>(*value) <= 4e9);
    if (!fits) refuse(name, text, std::is_integral_v<Number> ? "a whole number of 0 or more" : "a number of 0 or more");
    return *value;
  }

  [[noreturn]] static void refuse(const char* name, std::string_view text, std::string_view accepted) {
    throw UsageError(fmt::format("the variable {} needs {}, not {}", name, accepted, common::quote(text)));
  }

  const common::Environment& variables_;
};

void read_autotuning(const common::Environment& variables, Tunables& tunables) {
  const VariableReader reader(variables);
  tunables.autotune = reader.is_on("HOROVOD_AUTOTUNE");
  if (!tunables.autotune) return;
  tunables.autotune_log = common::lookup(variables, "HOROVOD_AUTOTUNE_LOG").value_or("");
  reader.read("HOROVOD_AUTOTUNE_WARMUP_SAMPLES", tunables.autotune_rules.warmup_samples);
  reader.read("HOROVOD_AUTOTUNE_STEPS_PER_SAMPLE", tunables.autotune_rules.steps_per_sample);
  reader.read("HOROVOD_AUTOTUNE_BAYES_OPT_MAX_SAMPLES", tunables.autotune_rules.max_samples);
  reader.read("HOROVOD_AUTOTUNE_GAUSSIAN_PROCESS_NOISE", tunables.autotune_rules.noise);
  const auto offer = [&](TunedParameter parameter, const char* name) {
    if (!common::lookup(variables, name)) tunables.unset_parameters.push_back(parameter);
  };
  offer(TunedParameter::fusion, "HOROVOD_FUSION_THRESHOLD");
  offer(TunedParameter::cycle, "HOROVOD_CYCLE_TIME");
  offer(TunedParameter::hierarchical_allreduce, "HOROVOD_HIERARCHICAL_ALLREDUCE");
  offer(TunedParameter::torus_allreduce, "HOROVOD_TORUS_ALLREDUCE");
  offer(TunedParameter::hierarchical_allgather, "HOROVOD_HIERARCHICAL_ALLGATHER");
  offer(TunedParameter::cache, "HOROVOD_CACHE_CAPACITY");
}

}  // namespace

Tunables read_tunables(const common::Environment& variables) {
  const VariableReader reader(variables);
  Tunables tunables;
  reader.read("HOROVOD_FUSION_THRESHOLD", tunables.shared.fusion_bytes);
  reader.read("HOROVOD_CACHE_CAPACITY", tunables.shared.cache_capacity);
  reader.read("HOROVOD_HIERARCHICAL_ALLREDUCE", tunables.shared.hierarchical_allreduce);
  reader.read("HOROVOD_TORUS_ALLREDUCE", tunables.shared.torus_allreduce);
  reader.read("HOROVOD_HIERARCHICAL_ALLGATHER", tunables.shared.hierarchical_allgather);
  reader.read("HOROVOD_NUM_NCCL_STREAMS", tunables.shared.nccl_streams);
  tunables.shared.nccl_streams = std::clamp<std::uint64_t>(tunables.shared.nccl_streams, 1, kMaxNcclStreams);
  reader.read("HOROVOD_CYCLE_TIME", tunables.chosen_cycle_ms);
  reader.read("HOROVOD_GLOO_TIMEOUT_SECONDS", tunables.gloo_timeout_seconds);
  reader.read("HOROVOD_CCL_BGT_AFFINITY", tunables.thread_cores);
  reader.read("HOROVOD_THREAD_AFFINITY", tunables.thread_cores);
  reader.read("HOROVOD_LOG_LEVEL", tunables.log_level);
  tunables.mpi_threads_disabled = reader.is_on("HOROVOD_MPI_THREADS_DISABLE");
  reader.read("HOROVOD_STALL_CHECK_TIME_SECONDS", tunables.stall_warning_seconds);
  tunables.stall_check = !reader.is_on("HOROVOD_STALL_CHECK_DISABLE");
  tunables.log_time = !reader.is_on("HOROVOD_LOG_HIDE_TIME");
  tunables.timeline = common::lookup(variables, "HOROVOD_TIMELINE").value_or("");
  tunables.mark_cycles = reader.is_on("HOROVOD_TIMELINE_MARK_CYCLES");
  read_autotuning(variables, tunables);
  return tunables;
}

}  // namespace hvd::detail
