#include "launcher/cli/config_file.hpp"

#include "tests/unit/parse_settings.hpp"
#include "tests/unit/scratch_directory.hpp"

namespace hvdrun {
namespace {

Settings with_config(const std::string& yaml, const std::string& before = "", const std::string& after = "") {
  const ScratchDirectory directory;
  return settings_of(before + " --config-file " + directory.write("c.yaml", yaml) + " " + after);
}

std::string config_refusal(const std::string& yaml) {
  return message_of<UsageError>([&] { parse_config(yaml, "c.yaml"); });
}

TEST_CASE("config: Horovod's keys") {
  const Settings settings = with_config(
      "controller: GLOO\nparams:\n  fusion_threshold_mb: 2\n  torus_allreduce: yes\n  cache_capacity:\n"
      "autotune: {enabled: false, log_file: a.csv}\nstall_check:\n  enabled: False\ntimeline:\n"
      "library_options:\n  thread_affinity: 3\nLogging:\n  level: debug\n  with_timestamp: true\n");
  CHECK(settings.controller == wire::Controller::gloo);
  CHECK(settings.assigned == Environment{{"HOROVOD_FUSION_THRESHOLD", "2097152"},
                                         {"HOROVOD_TORUS_ALLREDUCE", "1"},
                                         {"HOROVOD_STALL_CHECK_DISABLE", "1"},
                                         {"HOROVOD_THREAD_AFFINITY", "3"},
                                         {"HOROVOD_LOG_LEVEL", "DEBUG"},
                                         {"HOROVOD_LOG_HIDE_TIME", "0"}});
  CHECK(with_config("# empty\n").assigned.empty());
}

TEST_CASE("config: a flag wins wherever it stands") {
  const std::string yaml = "controller: gloo\nlogging:\n  level: INFO\n";
  const Settings flag_last = with_config(yaml, "", "--log-level ERROR --mpi");
  CHECK(flag_last.assigned.at("HOROVOD_LOG_LEVEL") == "ERROR");
  CHECK(flag_last.controller == wire::Controller::mpi);
  CHECK(flag_last.warnings.empty());
  const Settings flag_first = with_config(yaml, "--log-level ERROR --jsrun");
  CHECK(flag_first.assigned.at("HOROVOD_LOG_LEVEL") == "ERROR");
  CHECK(flag_first.controller == wire::Controller::gloo);
  CHECK_MENTIONS(flag_first.warnings.at(0), "--log-level overrides the config file");
}

TEST_CASE("config: anchors and merges") {
  const ConfigFile config = parse_config(
      "base: &b {cache_capacity: 1, cycle_time_ms: 1}\nparams:\n  cache_capacity: 2\n  <<: *b\n", "c.yaml");
  CHECK(config.values.text("--cache-capacity") == "2");
  CHECK(config.values.text("--cycle-time-ms") == "1");
}

TEST_CASE("config: an unknown key only warns") {
  const ConfigFile config = parse_config("params:\n  cache_capacty: 1\nparms: {}\nlevel: INFO\n", "c.yaml");
  CHECK_MENTIONS(config.warnings.at(0),
                 "c.yaml:2: the unknown key 'params.cache_capacty' is ignored. Did you mean params.cache_capacity?");
  CHECK_MENTIONS(config.warnings.at(1), "Did you mean params?");
  CHECK_MENTIONS(config.warnings.at(2), "Did you mean logging.level?");
}

TEST_CASE("config: a bad value gives the line") {
  CHECK_MENTIONS(config_refusal("params:\n\n  cycle_time_ms: fast"), "c.yaml:3: params.cycle_time_ms needs a number");
  CHECK_MENTIONS(config_refusal("params:\n  torus_allreduce: maybe"),
                 "c.yaml:2: params.torus_allreduce needs true or false");
  CHECK_MENTIONS(config_refusal("params:\n  cache_capacity: [1]"),
                 "c.yaml:2: params.cache_capacity needs a single value");
  CHECK_MENTIONS(config_refusal("\ncontroller: jsrun"), "c.yaml:2: controller needs gloo or mpi");
  CHECK_MENTIONS(config_refusal("\nparams: 4"), "c.yaml:2: params must hold");
  CHECK_MENTIONS(config_refusal("just words"), "c.yaml:1: the file must hold");
  CHECK_MENTIONS(config_refusal("a: 1\nb: c: d\n"), "c.yaml:2: not valid YAML");
  CHECK_MENTIONS(config_refusal("a:\n  b: 1\n\tc: 2\n"), "indents with tabs");
  CHECK_MENTIONS(config_refusal("a: 1\n---\nb: 2\n"), "a second YAML document");
}

TEST_CASE("config: limits") {
  CHECK_MENTIONS(config_refusal("a: " + std::string(100000, '[')), "limit of 32 levels");
  std::string aliases = "a: &a 1\nb: [";
  for (int i = 0; i <= kMaxConfigAliases; ++i) aliases += "*a,";
  CHECK_MENTIONS(config_refusal(aliases + "]"), "limit of 1000 aliases");
  CHECK_MENTIONS(config_refusal("params: &p\n  <<: [*p, *p]\n"), "merged past the limit");
}

}  // namespace
}  // namespace hvdrun
