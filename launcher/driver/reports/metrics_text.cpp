#include "launcher/driver/reports/metrics_text.hpp"

#include <fmt/core.h>

#include <cmath>
#include <functional>
#include <utility>

#include "common/text.hpp"

namespace hvdrun {
namespace {

using MetricValue = std::optional<double>;

template <class Number>
MetricValue metric_value(const std::optional<Number>& number, double scale = 1) {
  return number ? MetricValue(static_cast<double>(*number) * scale) : std::nullopt;
}

/// `,name="value"`.
std::string metric_label(std::string_view name, std::string_view value) {
  std::string text = fmt::format(",{}=\"", name);
  for (const char letter : valid_utf8(value)) {
    if (letter == '\\' || letter == '"' || letter == '\n') text += '\\';
    text += letter == '\n' ? 'n' : letter;
  }
  return text + '"';
}

class MetricsWriter {
 public:
  MetricsWriter(const std::string& job_id, const LiveFigures& figures)
      : job_label_(metric_label("job_id", job_id).substr(1)), figures_(figures) {}

  void job(std::string_view name, std::string_view help, MetricValue value) {
    begin(name, help);
    add("", value);
  }

  void hosts(std::string_view name, std::string_view help, const std::function<double(int rank)>& summand) {
    begin(name, help);
    std::map<std::string, double> sums;
    for (int rank = 0; rank < figures_.hosts().rank_count(); ++rank)
      sums[figures_.hosts().name_of(rank)] += summand(rank);
    for (const auto& [host, sum] : sums) add(metric_label("host", host), sum);
  }

  void ranks(std::string_view name, std::string_view help,
             const std::function<MetricValue(const wire::RankSample&, const wire::StepInterval& recent)>& value) {
    begin(name, help);
    for (const auto& [sample, recent] : figures_.ranks()) {
      if (!sample) continue;
      add(metric_label("host", figures_.hosts().name_of(sample->rank)) +
              metric_label("rank", std::to_string(sample->rank)),
          value(*sample, recent));
    }
  }

  void gpus(std::string_view name, std::string_view help,
            const std::function<MetricValue(const wire::GpuStatus&)>& value) {
    begin(name, help);
    for (const auto& [host, gpus] : figures_.gpus()) {
      for (const wire::GpuStatus& gpu : gpus)
        add(metric_label("host", host) + metric_label("gpu", std::to_string(gpu.index)), value(gpu));
    }
  }

  std::string take() { return std::move(text_); }

 private:
  void begin(std::string_view name, std::string_view help) {
    name_ = fmt::format("hvdrun_{}", name);
    header_ =
        fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help, name.ends_with("_total") ? "counter" : "gauge");
  }

  void add(std::string_view labels, MetricValue value) {
    if (!value || !std::isfinite(*value)) return;
    text_ += fmt::format("{}{}{{{}{}}} {}\n", std::exchange(header_, {}), name_, job_label_, labels, *value);
  }

  std::string job_label_;
  const LiveFigures& figures_;
  std::string name_;
  std::string header_;  ///< Until the metric's first value.
  std::string text_;
};

void add_rank_metrics(MetricsWriter& writer) {
  using Sample = const wire::RankSample&;
  using Steps = const wire::StepInterval&;
  const auto per_step = [](double wire::StepInterval::*sum) {
    return [sum](Sample, Steps steps) {
      return steps.count > 0 ? MetricValue(steps.*sum / static_cast<double>(steps.count)) : std::nullopt;
    };
  };
  writer.ranks("rank_steps_total", "The steps that the rank has done since its start.",
               [](Sample rank, Steps) { return metric_value(rank.step); });
  writer.ranks("rank_step_seconds", "The mean length of its latest steps.", per_step(&wire::StepInterval::seconds));
  writer.ranks("rank_step_busy_seconds", "The part of that in which it waited for no collective.",
               per_step(&wire::StepInterval::busy));
  writer.ranks("rank_waited_seconds", "How long its oldest collective has been pending.",
               [](Sample rank, Steps) { return rank.waited_seconds; });
  writer.ranks("rank_cpu_seconds", "The CPU time of its running processes.",
               [](Sample rank, Steps) { return rank.cpu_seconds; });
  writer.ranks("rank_memory_bytes", "The resident memory of its processes.",
               [](Sample rank, Steps) { return static_cast<double>(rank.resident_bytes); });
}

void add_gpu_metrics(MetricsWriter& writer) {
  using Gpu = const wire::GpuStatus&;
  writer.gpus("gpu_utilization_ratio", "The share of time in which the GPU ran a kernel.",
              [](Gpu gpu) { return metric_value(gpu.utilization_percent, 0.01); });
  writer.gpus("gpu_memory_used_bytes", "Its memory in use.", [](Gpu gpu) { return metric_value(gpu.used_bytes); });
  writer.gpus("gpu_memory_size_bytes", "All its memory.", [](Gpu gpu) { return metric_value(gpu.total_bytes); });
  writer.gpus("gpu_temperature_celsius", "Its temperature.", [](Gpu gpu) { return metric_value(gpu.celsius); });
  writer.gpus("gpu_xid_errors_total", "Its Xid errors during the job.", [](Gpu gpu) { return gpu.xid_errors; });
  writer.gpus("gpu_uncorrected_ecc_errors_total", "Its uncorrected ECC errors since the driver was loaded.",
              [](Gpu gpu) { return metric_value(gpu.uncorrected_ecc_errors); });
}

}  // namespace

std::string metrics_text(const MetricsHeader& job, const LiveFigures& figures) {
  MetricsWriter writer(job.job_id, figures);
  writer.job("job_running", "1 while the job runs, and 0 once it has ended.", job.status ? 0 : 1);
  writer.job("job_exit_status", "The exit status of the ended job.", metric_value(job.status));
  writer.job("job_start_time_seconds", "When the job began, in Unix time.", job.started);
  writer.job("job_update_time_seconds", "When this file was written, in Unix time.", job.now);
  writer.job("job_ranks", "The ranks of its latest generation.", figures.hosts().rank_count());
  writer.job("job_stalled", "1 during a reported stall.", figures.is_stalled() && !job.status ? 1 : 0);
  writer.job("job_stalls_total", "The stalls that have been reported.", figures.count_of("stall"));
  writer.job("job_failures_total", "The generations that have failed.", figures.count_of("failure"));
  writer.job("job_restarts_total", "The restarts of all ranks.", figures.count_of("restart"));
  writer.job("job_resizes_total", "The changes of an elastic job's ranks.", figures.count_of("resize"));
  writer.job("job_lost_hosts_total", "The hosts that have been lost.", figures.count_of("host_lost"));
  writer.job("job_checkpoints_total", "The checkpoints that have been written.", figures.count_of("checkpoint"));
  writer.job("job_checkpoint_time_seconds", "When the last of those was written, in Unix time.",
             figures.last_checkpoint());
  writer.hosts("host_ranks", "The ranks on the host.", [](int /*rank*/) { return 1; });
  add_rank_metrics(writer);
  add_gpu_metrics(writer);
  return writer.take();
}

}  // namespace hvdrun
