#include "launcher/cli/option_table.hpp"

#include <fmt/core.h>

#include <stdexcept>

#include "common/text.hpp"
#include "launcher/hosts/host.hpp"

namespace hvdrun {

const std::vector<OptionGroup>& option_groups() {
  using Kind = ValueKind;
  // clang-format off
  static const std::vector<OptionGroup> groups = {
    {"General", {
       {.spellings = "-h --help",
        .help = "Print this help."},
       {.spellings = "-v --version",
        .help = "Print the version."},
       {.spellings = "-cb --check-build",
        .help = "List the frameworks, controllers and backends of this build."},
       {.spellings = "--config-file", .kind = Kind::text, .value_name = "FILE",
        .help = "Read settings from a YAML file. Flags override it."},
       {.spellings = "--dry-run", .excludes = "mode", .horovod = false,
        .help = "Print the placement and the settings, and contact no host."},
       {.spellings = "--check-hosts", .excludes = "mode", .horovod = false,
        .help = "Test every host and every path between them, print a table, and run nothing."},
       {.spellings = "--measure", .horovod = false,
        .help = "With --check-hosts, also time the hosts and their links, check the GPUs, and name what is worse than "
                "its peers."},
       {.spellings = "--json", .horovod = false,
        .help = "Print JSON for --dry-run, --check-hosts, --status and --history."},
       {.spellings = "--verbose",
        .help = "Log what hvdrun is doing."},
    }},
    {"Detaching and looking at jobs", {
       {.spellings = "--detach", .horovod = false,
        .help = "Print the job's id once its ranks run, and return. The job goes on, also after logout."},
       {.spellings = "--attach", .kind = Kind::text, .value_name = "JOB", .excludes = "mode", .horovod = false,
        .help = "Show a job's recent output, follow it, and exit with its status. Ctrl-C leaves the job running. "
                "JOB is an id, the start of one, or the process id of a running hvdrun."},
       {.spellings = "--all-output", .horovod = false,
        .help = "With --attach, begin with all the output that the job's record has."},
       {.spellings = "--stop", .kind = Kind::text, .value_name = "JOB", .excludes = "mode", .horovod = false,
        .help = "Stop a job as SIGTERM would, and wait for its end."},
       {.spellings = "--history", .excludes = "mode", .horovod = false,
        .help = "List this user's jobs, newest first, and the hosts that were to blame."},
       {.spellings = "--status", .kind = Kind::optional_text, .value_name = "JOB", .excludes = "mode",
        .horovod = false,
        .help = "Show a running job's ranks. With several jobs and no JOB, list them."},
       {.spellings = "--watch", .horovod = false,
        .help = "With --status, keep a table of hosts and outliers up to date until the job ends."},
       {.spellings = "--stacks", .kind = Kind::optional_text, .value_name = "JOB", .excludes = "mode",
        .horovod = false,
        .help = "Print every rank's stack, equal ones together. The job goes on."},
       {.spellings = "--report", .kind = Kind::text, .value_name = "JOB", .excludes = "mode", .horovod = false,
        .help = "Print one self-contained HTML page about a job."},
       {.spellings = "--metrics-file", .kind = Kind::text, .value_name = "FILE", .horovod = false,
        .help = "Keep the job's metrics in this file, in Prometheus' text format."},
    }},
    {"Ranks and hosts", {
       {.spellings = "-np --num-proc -ws --world_size", .kind = Kind::integer, .value_name = "N",
        .min = 1, .max = kMaxRanks,
        .help = "The number of ranks. By default, all slots of the hosts."},
       {.spellings = "-H --hosts --host -host", .kind = Kind::text, .value_name = "LIST", .repeats_add_up = true,
        .excludes = "hosts",
        .help = "The hosts and their slots, such as host1:4,host2:4. Can be repeated. By default, the scheduler's "
                "allocation, or else this machine."},
       {.spellings = "-hostfile --hostfile", .kind = Kind::text, .value_name = "FILE", .repeats_add_up = true,
        .excludes = "hosts",
        .help = "Read the hosts from a file, with lines such as 'host1 slots=4'. Can be repeated."},
       {.spellings = "--host-discovery-script", .kind = Kind::text, .value_name = "COMMAND", .excludes = "hosts",
        .help = "Read the hosts from a shell command's output, every second. Makes the job elastic."},
       {.spellings = "--slots-per-host", .kind = Kind::integer, .value_name = "N", .min = 1,
        .max = kMaxSlotsPerHost, .default_value = "1", .excludes = "slots",
        .help = "The slots of a host that is listed without a count."},
       {.spellings = "--nproc-per-node", .kind = Kind::text, .value_name = "N|gpu|cpu|auto", .excludes = "slots",
        .horovod = false, .torchrun = true,
        .help = "The same, and also for a scheduler's hosts. gpu and cpu are counted on each host; auto is gpu where "
                "there are any."},
       {.spellings = "--bind-to", .kind = Kind::choice, .value_name = "none|core|numa|socket", .default_value = "none",
        .horovod = false,
        .help = "Bind each rank to a core, a NUMA node or a socket."},
       {.spellings = "--gpus -gpu --gpu", .kind = Kind::index_list, .value_name = "LIST", .horovod = false,
        .help = "The GPU of each local rank, such as 0,0,0,1; a shorter list repeats. By default the local rank."},
    }},
    {"Reaching the hosts", {
       {.spellings = "-p --ssh-port", .kind = Kind::integer, .value_name = "PORT", .min = 1, .max = 65535,
        .help = "The SSH port of hosts that are listed without one."},
       {.spellings = "-i --ssh-identity-file", .kind = Kind::text, .value_name = "FILE",
        .help = "A private key to try first."},
       {.spellings = "--host-key-policy", .kind = Kind::choice, .value_name = "accept-new|strict|off",
        .horovod = false,
        .help = "What to do with an unknown or changed host key. By default ssh_config decides, or else accept-new."},
       {.spellings = "--rsh", .kind = Kind::text, .value_name = "COMMAND", .horovod = false,
        .help = "Start agents by running COMMAND HOST ARGS..., such as ssh or a kubectl wrapper."},
       {.spellings = "--agent-path", .kind = Kind::text, .value_name = "PATH", .horovod = false,
        .help = "Use this hvd-agent on the other hosts. By default, hvdrun sends its own to a host that lacks it."},
       {.spellings = "--start-timeout", .kind = Kind::number, .value_name = "SECONDS", .min = 0.001,
        .default_value = "30",
        .help = "How long the start waits while no further host answers, and no copy to a host makes progress. "
                "Also read from HOROVOD_START_TIMEOUT."},
    }},
    {"Network and controller", {
       {.spellings = "--network-interface --network-interfaces", .kind = Kind::text, .value_name = "LIST",
        .repeats_add_up = true,
        .help = "Choose only among these interfaces or subnets, best first. Can be repeated."},
       {.spellings = "--disable-cache",
        .help = "Probe the network again, and do not cache the result."},
       {.spellings = "--tcp", .variable = "NCCL_IB_DISABLE",
        .help = "Use TCP between hosts for MPI and NCCL, and no InfiniBand or other RDMA."},
       {.spellings = "--mpi", .excludes = "controller",
        .help = "Join the workers through MPI. This is the default, unless the job is elastic or a host "
                "lacks MPI."},
       {.spellings = "--gloo", .excludes = "controller",
        .help = "Join the workers through Gloo, and serve no PMIx."},
       {.spellings = "--jsrun", .excludes = "controller",
        .help = "Hand the job to LSF's jsrun. This is the default in an LSF job that has jsrun on the PATH."},
       {.spellings = "--mpi-args", .kind = Kind::text, .value_name = "ARGS", .repeats_add_up = true,
        .help = "Arguments for mpirun. hvdrun carries out -x, --mca, --bind-to and other common ones itself, and hands "
                "the job to mpirun for others."},
       {.spellings = "--binding-args", .kind = Kind::text, .value_name = "ARGS", .repeats_add_up = true,
        .help = "Binding arguments for mpirun or jsrun, which are treated likewise."},
    }},
    {"Environment", {
       {.spellings = "-x --export", .kind = Kind::text, .value_name = "NAME[=VALUE]", .repeats_add_up = true,
        .horovod = false,
        .help = "Set an environment variable for the workers, or forward one that is not forwarded by default; "
                "NAME can end with *. Can be repeated."},
       {.spellings = "--exclude-env", .kind = Kind::text, .value_name = "GLOB", .repeats_add_up = true,
        .horovod = false,
        .help = "Do not forward the environment variables whose names match. Can be repeated."},
       {.spellings = "--wdir", .kind = Kind::text, .value_name = "DIR", .horovod = false,
        .help = "The workers' working directory. By default, the current one."},
       {.spellings = "--sync", .horovod = false,
        .help = "Copy the current directory to each host that does not see it, and run there. Leaves out what "
                ".gitignore and .hvdignore name."},
       {.spellings = "--sync-limit-mb", .kind = Kind::integer, .value_name = "MIB", .min = 1, .default_value = "1024",
        .needs = "--sync", .horovod = false,
        .help = "The most that --sync copies."},
    }},
    {"Python and torchrun", {
       {.spellings = "-m --module", .excludes = "python", .horovod = false, .torchrun = true,
        .help = "The command is a Python module, as with python -m."},
       {.spellings = "--no-python", .excludes = "python", .horovod = false, .torchrun = true,
        .help = "Put no interpreter before a command that ends in .py."},
       {.spellings = "--torch-backend", .kind = Kind::choice, .value_name = "hvd", .variable = "HVD_TORCH_BACKEND",
        .excludes = "hook", .horovod = false,
        .help = "A script that asks torch.distributed for gloo, or for no backend on the CPU, gets libhvd. Its Python "
                "needs the hvdrun package."},
       {.spellings = "--no-python-hook", .excludes = "hook", .horovod = false,
        .help = "Leave Python workers wholly alone. PyTorch's stalls, steps and profile are then not seen."},
       {.spellings = "--standalone", .horovod = false, .torchrun = true,
        .help = "Run on one host: this machine, even in a scheduler's allocation."},
       {.spellings = "--nnodes", .kind = Kind::text, .value_name = "N", .horovod = false, .torchrun = true,
        .help = "Fail unless the job has this many hosts. 1 is --standalone."},
       {.spellings = "--node-rank", .kind = Kind::integer, .value_name = "0", .horovod = false, .torchrun = true,
        .help = "Fail unless it is 0, because hvdrun is started only once."},
       {.spellings = "--master-addr", .kind = Kind::text, .value_name = "ADDRESS", .variable = "MASTER_ADDR",
        .horovod = false, .torchrun = true,
        .help = "The address of rank 0 for PyTorch. By default, the one that all hosts reach."},
       {.spellings = "--master-port", .kind = Kind::integer, .value_name = "PORT", .max = 65535,
        .variable = "MASTER_PORT", .horovod = false, .torchrun = true,
        .help = "Its port. By default, or with 0, a free one."},
       {.spellings = "--rdzv-endpoint", .kind = Kind::text, .value_name = "localhost[:PORT]", .horovod = false,
        .torchrun = true,
        .help = "--standalone and --master-port in one."},
       {.spellings = "--rdzv-backend", .kind = Kind::text, .value_name = "c10d|static", .horovod = false, .torchrun = true,
        .help = "Fail unless it is one of these, whose TCPStore the workers get."},
       {.spellings = "--rdzv-id", .kind = Kind::text, .value_name = "ID", .variable = "TORCHELASTIC_RUN_ID",
        .horovod = false, .torchrun = true,
        .help = "The workers' TORCHELASTIC_RUN_ID. By default, a random one."},
       {.spellings = "--role", .kind = Kind::text, .value_name = "NAME", .variable = "ROLE_NAME", .horovod = false,
        .torchrun = true,
        .help = "The workers' ROLE_NAME."},
    }},
    {"Input and output", {
       {.spellings = "--stdin", .kind = Kind::text, .value_name = "RANK", .default_value = "0", .horovod = false,
        .help = "The rank that reads hvdrun's standard input, or none."},
       {.spellings = "--output-filename", .kind = Kind::text, .value_name = "DIR",
        .help = "Also write each rank's output to DIR/rank.R/stdout and stderr."},
       {.spellings = "--output-ranks", .kind = Kind::text, .value_name = "LIST", .repeats_add_up = true,
        .horovod = false,
        .help = "Show only these ranks' output, such as 0,4-7."},
       {.spellings = "--no-prefix", .horovod = false,
        .help = "Do not put [RANK]<stdout>: before each line."},
       {.spellings = "-prefix-timestamp --prefix-output-with-timestamp", .excludes = "timestamp",
        .help = "Put the time before each line."},
       {.spellings = "--log-level", .kind = Kind::choice, .value_name = "TRACE|DEBUG|INFO|WARNING|ERROR|FATAL",
        .default_value = "WARNING", .variable = "HOROVOD_LOG_LEVEL", .config_keys = "logging.level",
        .help = "The least severe log messages to show, of the workers and of hvdrun."},
       {.spellings = "--log-hide-timestamp --log-without-timestamp",
        .negations = "--no-log-hide-timestamp --log-with-timestamp", .variable = "HOROVOD_LOG_HIDE_TIME",
        .config_keys = "logging.hide_timestamp !logging.with_timestamp", .excludes = "timestamp",
        .help = "Leave the time out of the workers' log messages."},
       {.spellings = "--events", .kind = Kind::text, .value_name = "FILE", .horovod = false,
        .help = "Write the job's events as JSON lines; - is stdout."},
    }},
    {"Supervision", {
       {.spellings = "--grace-period", .kind = Kind::number, .value_name = "SECONDS", .default_value = "10",
        .horovod = false,
        .help = "The time that ranks get to stop before SIGKILL."},
       {.spellings = "--host-timeout", .kind = Kind::number, .value_name = "SECONDS", .min = 0.001, .default_value = "30",
        .horovod = false,
        .help = "The silence after which a host, or hvdrun itself, counts as lost."},
       {.spellings = "--first-iter-timeout --first_iter_timeout", .kind = Kind::number, .value_name = "SECONDS",
        .default_value = "600", .horovod = false,
        .help = "The timeout of the first step; 0 for none. The default is never below --timeout."},
       {.spellings = "--timeout", .kind = Kind::number, .value_name = "SECONDS", .default_value = "60", .horovod = false,
        .help = "The timeout of each later step; 0 for none. With either flag, the step timeouts also apply to "
                "programs without libhvd, through HVD_HEARTBEAT."},
       {.spellings = "--job-timeout", .kind = Kind::number, .value_name = "SECONDS", .horovod = false,
        .help = "The timeout of the whole job; 0 for none."},
       {.spellings = "--stall-check", .negations = "--no-stall-check", .variable = "HOROVOD_STALL_CHECK_DISABLE",
        .scale = -1, .config_keys = "stall_check.enabled",
        .help = "Report collectives that some ranks do not join. On by default."},
       {.spellings = "--stall-check-warning-time-seconds", .kind = Kind::number, .value_name = "SECONDS",
        .default_value = "60", .variable = "HOROVOD_STALL_CHECK_TIME_SECONDS",
        .config_keys = "stall_check.warning_time_seconds",
        .help = "Report a stall after this long."},
       {.spellings = "--stall-check-shutdown-time-seconds", .kind = Kind::number, .value_name = "SECONDS",
        .variable = "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS",
        .config_keys = "stall_check.shutdown_time_seconds",
        .help = "End the job after a stall this long; 0 for never. By default only a deadlock ends it, after ten "
                "times the warning time."},
    }},
    {"Elastic jobs and restarts", {
       {.spellings = "--min-np --min-num-proc", .kind = Kind::integer, .value_name = "N", .min = 1,
        .max = kMaxRanks,
        .help = "The fewest ranks to continue with; by default -np. Makes the job elastic."},
       {.spellings = "--max-np --max-num-proc", .kind = Kind::integer, .value_name = "N", .min = 1,
        .max = kMaxRanks,
        .help = "The most ranks to use; by default all slots. Makes the job elastic."},
       {.spellings = "--elastic-timeout", .kind = Kind::number, .value_name = "SECONDS", .default_value = "600",
        .variable = "HOROVOD_ELASTIC_TIMEOUT",
        .help = "How long to wait for enough slots."},
       {.spellings = "--reset-limit", .kind = Kind::integer, .value_name = "N",
        .help = "How often the job may change its size."},
       {.spellings = "--blacklist-cooldown-range", .kind = Kind::integer_pair, .value_name = "LOW HIGH", .min = 1,
        .max = 3600, .default_value = "5,300",
        .help = "The minimum and maximum cooldown, in seconds, of a failed rank's slot or a lost host."},
       {.spellings = "--max-restarts", .kind = Kind::integer, .value_name = "N", .default_value = "0", .horovod = false,
        .torchrun = true,
        .help = "How often to start a failed job again."},
       {.spellings = "--checkpoint-dir", .kind = Kind::text, .value_name = "DIR", .horovod = false,
        .help = "Write the program's commits to this directory, and go on from the newest one there."},
       {.spellings = "--checkpoint-interval", .kind = Kind::number, .value_name = "SECONDS", .min = 0.01,
        .default_value = "60", .needs = "--checkpoint-dir", .horovod = false,
        .help = "How often to write a checkpoint. One is also written when the job ends."},
       {.spellings = "--standby", .horovod = false,
        .help = "Keep a Python on each host that has done the script's imports, and start new ranks from it."},
       {.spellings = "--restart-delay", .kind = Kind::number, .value_name = "SECONDS", .horovod = false,
        .help = "The wait before a restart. By default none at first, then 1 s, doubling up to 30 s."},
       {.spellings = "--no-restart-on", .kind = Kind::index_list, .value_name = "CODES", .repeats_add_up = true,
        .horovod = false,
        .help = "Exit statuses after which to neither restart nor resize, such as 2,9."},
    }},
    {"Runtime tuning", {
       {.spellings = "--fusion-threshold-mb", .kind = Kind::integer, .value_name = "MIB", .default_value = "64",
        .variable = "HOROVOD_FUSION_THRESHOLD", .scale = 1 << 20, .config_keys = "params.fusion_threshold_mb",
        .help = "The size of the tensor fusion buffer; 0 for no fusion."},
       {.spellings = "--cycle-time-ms", .kind = Kind::number, .value_name = "MS",
        .variable = "HOROVOD_CYCLE_TIME", .config_keys = "params.cycle_time_ms",
        .help = "The longest that an operation waits for tensor fusion, which trades latency for bandwidth. "
                "By default 0.2 between hosts, and 1 within a host or on a GPU."},
       {.spellings = "--cache-capacity", .kind = Kind::integer, .value_name = "N", .default_value = "1024",
        .variable = "HOROVOD_CACHE_CAPACITY", .config_keys = "params.cache_capacity",
        .help = "The entries of the response cache, with which named operations skip negotiation; 0 for none."},
       {.spellings = "--hierarchical-allreduce", .negations = "--no-hierarchical-allreduce",
        .variable = "HOROVOD_HIERARCHICAL_ALLREDUCE", .config_keys = "params.hierarchical_allreduce",
        .help = "Reduce within each host, then between one rank of each."},
       {.spellings = "--torus-allreduce", .negations = "--no-torus-allreduce", .variable = "HOROVOD_TORUS_ALLREDUCE",
        .config_keys = "params.torus_allreduce",
        .help = "Reduce within each host, then each local rank's slice between the hosts."},
       {.spellings = "--hierarchical-allgather", .negations = "--no-hierarchical-allgather",
        .variable = "HOROVOD_HIERARCHICAL_ALLGATHER", .config_keys = "params.hierarchical_allgather",
        .help = "Gather within each host, then between one rank of each."},
       {.spellings = "--mpi-threads-disable", .negations = "--no-mpi-threads-disable",
        .variable = "HOROVOD_MPI_THREADS_DISABLE", .config_keys = "library_options.mpi_threads_disable",
        .help = "Do not ask MPI for MPI_THREAD_MULTIPLE."},
       {.spellings = "--thread-affinity", .kind = Kind::index_list, .value_name = "CORES",
        .variable = "HOROVOD_THREAD_AFFINITY", .config_keys = "library_options.thread_affinity",
        .help = "The core of the runtime's background thread, for each local rank."},
       {.spellings = "--ccl-bgt-affinity", .kind = Kind::index_list, .value_name = "CORES",
        .variable = "HOROVOD_CCL_BGT_AFFINITY", .config_keys = "library_options.ccl_bgt_affinity",
        .help = "The older form of --thread-affinity."},
       {.spellings = "--gloo-timeout-seconds", .kind = Kind::number, .value_name = "SECONDS", .default_value = "30",
        .variable = "HOROVOD_GLOO_TIMEOUT_SECONDS", .config_keys = "library_options.gloo_timeout_seconds",
        .help = "The timeout for Gloo to connect, and for a transfer that has begun."},
       {.spellings = "--num-nccl-streams", .kind = Kind::integer, .value_name = "N", .default_value = "1",
        .variable = "HOROVOD_NUM_NCCL_STREAMS", .config_keys = "library_options.num_nccl_streams",
        .help = "The number of NCCL streams, which are used round-robin; at most 16 are used."},
    }},
    {"Autotuning and profiling", {
       {.spellings = "--autotune", .negations = "--no-autotune", .variable = "HOROVOD_AUTOTUNE", .needs = "--autotune",
        .config_keys = "autotune.enabled",
        .help = "Tune tensor fusion, the cycle time, the response cache and hierarchical collectives while the job runs."},
       {.spellings = "--autotune-log-file", .kind = Kind::text, .value_name = "FILE",
        .variable = "HOROVOD_AUTOTUNE_LOG", .needs = "--autotune", .config_keys = "autotune.log_file",
        .help = "Write each trial to a CSV file, on rank 0's host."},
       {.spellings = "--autotune-warmup-samples", .kind = Kind::integer, .value_name = "N", .default_value = "3",
        .variable = "HOROVOD_AUTOTUNE_WARMUP_SAMPLES", .needs = "--autotune", .config_keys = "autotune.warmup_samples",
        .help = "The number of first samples to discard."},
       {.spellings = "--autotune-steps-per-sample", .kind = Kind::integer, .value_name = "N", .default_value = "10",
        .variable = "HOROVOD_AUTOTUNE_STEPS_PER_SAMPLE", .needs = "--autotune",
        .config_keys = "autotune.steps_per_sample",
        .help = "The steps in each of the five windows of a sample."},
       {.spellings = "--autotune-bayes-opt-max-samples", .kind = Kind::integer, .value_name = "N", .default_value = "20",
        .variable = "HOROVOD_AUTOTUNE_BAYES_OPT_MAX_SAMPLES", .needs = "--autotune",
        .config_keys = "autotune.bayes_opt_max_samples",
        .help = "The samples of the Bayesian search."},
       {.spellings = "--autotune-gaussian-process-noise", .kind = Kind::number, .value_name = "NOISE", .max = 1,
        .default_value = "0.8", .variable = "HOROVOD_AUTOTUNE_GAUSSIAN_PROCESS_NOISE", .needs = "--autotune",
        .config_keys = "autotune.gaussian_process_noise",
        .help = "The noise that the search assumes."},
       {.spellings = "--timeline-filename", .kind = Kind::text, .value_name = "FILE", .variable = "HOROVOD_TIMELINE",
        .config_keys = "timeline.filename",
        .help = "Write a Chrome trace of every rank's steps, sections and collectives."},
       {.spellings = "--timeline-mark-cycles", .negations = "--no-timeline-mark-cycles",
        .variable = "HOROVOD_TIMELINE_MARK_CYCLES", .needs = "--timeline-filename",
        .config_keys = "timeline.mark_cycles",
        .help = "Mark each cycle in the timeline."},
       {.spellings = "--profile", .horovod = false,
        .help = "End with a table of where the time went."},
       {.spellings = "--profile-skip", .kind = Kind::text, .value_name = "LIST", .repeats_add_up = true,
        .needs = "--profile", .horovod = false,
        .help = "Leave names that contain one of these words out of the profile."},
       {.spellings = "--profile-operators", .kind = Kind::integer, .value_name = "STEPS", .min = 1, .max = 1000,
        .needs = "--profile", .horovod = false,
        .help = "Also sample this many steps with PyTorch's profiler, for the time by operator."},
    }},
  };
  // clang-format on
  return groups;
}

const std::vector<const Option*>& all_options() {
  static const std::vector<const Option*> options = [] {
    std::vector<const Option*> found;
    for (const OptionGroup& group : option_groups()) {
      for (const Option& option : group.options) found.push_back(&option);
    }
    return found;
  }();
  return options;
}

const Option& option_named(std::string_view name) {
  for (const Option* option : all_options()) {
    if (option->name() == name) return *option;
  }
  throw std::logic_error(fmt::format("the option table has no {}", name));
}

std::string_view Option::name() const {
  const std::string_view from_long = spellings.substr(spellings.find("--"));
  return from_long.substr(0, from_long.find(' '));
}

std::vector<std::string> Option::flags() const {
  std::vector<std::string> found;
  for (const std::string_view list : {spellings, negations}) {
    for (const std::string_view flag : split_words(list)) found.emplace_back(flag);
  }
  return found;
}

std::string Option::accepted_values() const {
  const std::string range = fmt::format("from {} to {}", min, max);
  switch (kind) {
    case ValueKind::none:
      return "true or false";
    case ValueKind::integer:
      return "a whole number " + range;
    case ValueKind::number:
      return "a number " + range;
    case ValueKind::integer_pair:
      return fmt::format("two whole numbers {}, the lower first", range);
    case ValueKind::index_list:
      return "whole numbers from 0, separated by commas";
    case ValueKind::choice:
      return fmt::format("one of {}", value_name);
    case ValueKind::text:
    case ValueKind::optional_text:
      break;
  }
  return fmt::format("a value ({})", value_name);
}

}  // namespace hvdrun
