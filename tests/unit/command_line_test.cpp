#include <set>

#include "common/text.hpp"
#include "tests/unit/parse_settings.hpp"

namespace hvdrun {
namespace {

using Words = std::vector<std::string>;

TEST_CASE("flags: argparse's spellings") {
  for (const char* arguments : {"-np 2", "-np=2", "--num-proc 2", "--num-proc=2", "--num-p 2", "-n 2", "-np 5 -np 2"}) {
    CHECK(settings_of(arguments).ranks == 2);
  }
  CHECK(settings_of("-p22").login.port == 22);
  CHECK(settings_of("-Ha:1").hosts == "a:1");
  CHECK(settings_of("-hostfile=f").hostfiles == std::vector<std::string>{"f"});
  CHECK(settings_of("--hosts a:1 -H b:1 --host c -host d").hosts == "a:1,b:1,c,d");
  CHECK(settings_of("--no-restart-on 2 --no-restart-on 9").recovery.no_restart_statuses == std::vector{2, 9});
  CHECK(settings_of("--network-interface a,b --network-interfaces c").interfaces == Words{"a", "b", "c"});
  CHECK(parse_command_line(Words{"-c"}).values.on("--check-build"));
  CHECK(parse_command_line(Words{"--mpi-args", "-x A"}).values.text("--mpi-args") == "-x A");
  CHECK(parse_command_line(Words{"--mpi-args=-q"}).values.text("--mpi-args") == "-q");
  CHECK(parse_command_line(Words{"--mpi-args", ""}).values.given("--mpi-args"));
  CHECK(parse_command_line(Words{"--blacklist-cooldown-range", "1", "5"}).values.text("--blacklist-cooldown-range") ==
        "1,5");
}

TEST_CASE("flags: only Horovod's can be abbreviated") {
  CHECK(parse_command_line(Words{"--ch"}).values.on("--check-build"));
  CHECK(parse_command_line(Words{"--js"}).values.on("--jsrun"));
  CHECK(settings_of("--output out").output.directory == "out");
  CHECK_MENTIONS(refusal_of("--grace 1"), "unknown flag --grace");
}

TEST_CASE("flags: the first other word begins the command") {
  CHECK(settings_of("-np 1 train.py --log 3 -np 9 --").command == Words{"train.py", "--log", "3", "-np", "9", "--"});
  CHECK(settings_of("-np 1 -- -odd name").command == Words{"-odd", "name"});
  const Settings assigning = settings_of("A=b _C= ./x=y D=e");
  CHECK(assigning.command == Words{"./x=y", "D=e"});
  CHECK(assigning.assigned == Environment{{"A", "b"}, {"_C", ""}});
}

TEST_CASE("flags: a bad one is named") {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"-np2", "unknown flag -np2"},
      {"--oversubscribe", "write --mpi-args='--oversubscribe"},
      {"--np 2", "Did you mean -np?"},
      {"-verbose", "Did you mean --verbose?"},
      {"--fusion_treshold_mb 1", "Did you mean --fusion-threshold-mb?"},
      {"--verbose=1", "--verbose takes no value"},
      {"--hos a", "--hos is ambiguous"},
      {"-np 4 -H a:2 b:2 ./train", "Separate hosts by commas, without spaces: -H a:2,b:2"},
      {"-H a, b ./train", "-H a,b"},
      {"\u2013np 4 ./train", "typographic dash"},
      {"-np 4 \u2014gloo ./train", "typographic dash"},
      {"-\u2013gloo ./train", "typographic dash"},
      {"-np", "-np needs a whole number"},
      {"-np 0", "-np needs"},
      {"-np 1.5", "-np needs"},
      {"-np 1,2", "-np needs"},
      {"-p 65536", "-p needs"},
      {"--mpi-args -q", "--mpi-args=VALUE"},
      {"--hostfile ''", "--hostfile needs"},
      {"--cache-capacity -1", "--cache-capacity needs"},
      {"--cycle-time-ms nan", "--cycle-time-ms needs"},
      {"--start-timeout inf", "--start-timeout needs"},
      {"--autotune-gaussian-process-noise 1.1", "from 0 to 1"},
      {"--blacklist-cooldown-range 0 5", "--blacklist-cooldown-range needs"},
      {"--blacklist-cooldown-range 9 5", "the lower first"},
      {"--blacklist-cooldown-range 9", "--blacklist-cooldown-range needs"},
      {"--log-level debug", "Did you mean DEBUG?"},
      {"--gloo --mpi", "--gloo and --mpi exclude each other"},
      {"-H a --hostfile b", "-H and --hostfile exclude"},
      {"--autotune --no-autotune", "exclude"},
      {"--log-with-timestamp -prefix-timestamp", "exclude"},
      {"--check-hosts", "exclude"},
      {"-np 2 --min-np 3", "--min-np 3 is more than"},
      {"--stdin all", "--stdin needs"},
      {"--output-ranks 3-1", "--output-ranks needs"},
      {"--network-interface 10.0.0.0/99", "--network-interface needs"},
      {"-x =1", "-x needs"},
      {"--rsh \"ssh '\"", "--rsh needs"}};
  for (const auto& [arguments, words] : cases) CHECK_MENTIONS(refusal_of(arguments), words);
  CHECK_MENTIONS(refusal_of("", {{"HOROVOD_START_TIMEOUT", "soon"}}), "HOROVOD_START_TIMEOUT needs");
}

TEST_CASE("flags: mpirun's arguments for ssh also come from the environment") {
  CHECK(settings_of("", {{"OMPI_MCA_plm_rsh_args", "-p 2222"}}).login.ssh_arguments == Words{"-p", "2222"});
}

TEST_CASE("flags: the limits that follow from others") {
  CHECK(settings_of("--timeout 5").limits.first_step == Seconds(600));
  CHECK(settings_of("--timeout 3600").limits.first_step == Seconds(3600));
  CHECK(settings_of("--timeout 0").limits.first_step == kNever);
  CHECK(settings_of("--timeout 3600 --first-iter-timeout 9").limits.first_step == Seconds(9));
  CHECK(settings_of("").limits.deadlock == Seconds(600));
  CHECK(settings_of("--stall-check-warning-time-seconds 2").limits.deadlock == Seconds(20));
  for (const char* flags :
       {"--stall-check-shutdown-time-seconds 0", "--stall-check-shutdown-time-seconds 900", "--no-stall-check"}) {
    CHECK(settings_of(flags).limits.deadlock == kNever);
  }
  CHECK(settings_of("", {{"HOROVOD_STALL_SHUTDOWN_TIME_SECONDS", "0"}}).limits.deadlock == kNever);
}

TEST_CASE("flags: Horovod's variables") {
  CHECK(settings_of("-np 1").assigned.empty());
  CHECK(settings_of("--fusion-threshold-mb 4096 --cycle-time-ms 2.50 --cache-capacity 0 --hierarchical-allreduce "
                    "--no-hierarchical-allgather --torus-allreduce --autotune --autotune-log-file a.csv "
                    "--autotune-warmup-samples 1 --autotune-steps-per-sample 2 --autotune-bayes-opt-max-samples 3 "
                    "--autotune-gaussian-process-noise .5 --timeline-filename t.json --no-timeline-mark-cycles "
                    "--stall-check --stall-check-warning-time-seconds 4 --stall-check-shutdown-time-seconds 5 "
                    "--mpi-threads-disable --num-nccl-streams 6 --ccl-bgt-affinity 7 --thread-affinity 8,9 "
                    "--gloo-timeout-seconds 10 --log-level INFO --log-without-timestamp --elastic-timeout 11 --tcp")
            .assigned == Environment{{"HOROVOD_FUSION_THRESHOLD", "4294967296"},
                                     {"HOROVOD_CYCLE_TIME", "2.5"},
                                     {"HOROVOD_CACHE_CAPACITY", "0"},
                                     {"HOROVOD_HIERARCHICAL_ALLREDUCE", "1"},
                                     {"HOROVOD_HIERARCHICAL_ALLGATHER", "0"},
                                     {"HOROVOD_TORUS_ALLREDUCE", "1"},
                                     {"HOROVOD_AUTOTUNE", "1"},
                                     {"HOROVOD_AUTOTUNE_LOG", "a.csv"},
                                     {"HOROVOD_AUTOTUNE_WARMUP_SAMPLES", "1"},
                                     {"HOROVOD_AUTOTUNE_STEPS_PER_SAMPLE", "2"},
                                     {"HOROVOD_AUTOTUNE_BAYES_OPT_MAX_SAMPLES", "3"},
                                     {"HOROVOD_AUTOTUNE_GAUSSIAN_PROCESS_NOISE", "0.5"},
                                     {"HOROVOD_TIMELINE", "t.json"},
                                     {"HOROVOD_TIMELINE_MARK_CYCLES", "0"},
                                     {"HOROVOD_STALL_CHECK_DISABLE", "0"},
                                     {"HOROVOD_STALL_CHECK_TIME_SECONDS", "4"},
                                     {"HOROVOD_STALL_SHUTDOWN_TIME_SECONDS", "5"},
                                     {"HOROVOD_MPI_THREADS_DISABLE", "1"},
                                     {"HOROVOD_NUM_NCCL_STREAMS", "6"},
                                     {"HOROVOD_CCL_BGT_AFFINITY", "7"},
                                     {"HOROVOD_THREAD_AFFINITY", "8,9"},
                                     {"HOROVOD_GLOO_TIMEOUT_SECONDS", "10"},
                                     {"HOROVOD_LOG_LEVEL", "INFO"},
                                     {"HOROVOD_LOG_HIDE_TIME", "1"},
                                     {"HOROVOD_ELASTIC_TIMEOUT", "11"},
                                     {"NCCL_IB_DISABLE", "1"}});
}

TEST_CASE("flags: one that needs another is exported only with it") {
  const Settings alone = settings_of("--autotune-log-file a --timeline-mark-cycles");
  CHECK(alone.assigned.empty());
  CHECK_MENTIONS(alone.warnings.at(0), "--autotune-log-file has no effect without --autotune");
  CHECK(settings_of("--no-autotune").assigned.empty());
  CHECK(settings_of("--no-autotune", {{"HOROVOD_AUTOTUNE", "1"}}).assigned == Environment{{"HOROVOD_AUTOTUNE", "0"}});
}

TEST_CASE("flags: the timeline and the profile") {
  const Settings settings =
      settings_of("--profile --profile-skip a,,b --profile-skip c --autotune", {{"HOROVOD_TIMELINE", "t"}});
  CHECK(settings.warnings.empty());
  CHECK(settings.tracing.timeline_file == "t");
  CHECK(settings.tracing.skipped_words == Words{"a", "b", "c"});
  CHECK(settings_of("--timeline-filename DYNAMIC").tracing.timeline_file.empty());
}

TEST_CASE("flags: other names of -np and --gpus") {
  CHECK(settings_of("-ws 3").ranks == 3);
  CHECK(settings_of("--world_size 3 -gpu 0,1").gpus == std::vector{0, 1});
  CHECK(settings_of("--gpu 2").gpus == std::vector{2});
}

TEST_CASE("flags: Kubeflow's launch script takes the place of SSH") {
  CHECK(settings_of("", {{"OMPI_MCA_plm_rsh_agent", "/etc/mpi/kubexec.sh"}}).login.rsh == Words{"/etc/mpi/kubexec.sh"});
  CHECK(settings_of("", {{"OMPI_MCA_plm_rsh_agent", "ssh"}}).login.rsh.empty());
}

TEST_CASE("flags: the table is consistent") {
  std::set<std::string_view> spellings;
  for (const Option* option : all_options()) {
    INFO(option->spellings);
    for (const std::string_view list : {option->spellings, option->negations}) {
      for (const std::string_view spelling : split_words(list)) CHECK(spellings.insert(spelling).second);
    }
    CHECK(option->help.ends_with('.'));
    CHECK(option->value_name.empty() == (option->kind == ValueKind::none));
    if (!option->default_value.empty())
      CHECK(checked_value(*option, option->default_value, "") == option->default_value);
    if (!option->needs.empty()) CHECK_NOTHROW(option_named(option->needs));
  }
}

}  // namespace
}  // namespace hvdrun
