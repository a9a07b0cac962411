"""--mpi-args, --binding-args and --jsrun. mpirun is the real one; jsrun and CSM's tools are mocks that record."""

import json
import re
import signal

import pytest
from jobs import write_script
from testbed import SYSTEM_PATH

LSF = {"LSB_JOBID": "7", "LSB_MCPU_HOSTS": "batch1 1 elm 2 ash 2"}
JSRUN = """printf '%s\\n' "$@" "$HOROVOD_CYCLE_TIME"
[ "$1" = --erf_input ] && echo "$2" > path && stat -c %a "${2%/*}" && cat "$2"
exit 5"""


@pytest.fixture
def tools(local):
    write_script(local.directory / "jsrun", JSRUN)
    return {"PATH": f"{local.directory}:{SYSTEM_PATH}"}


def test_common_arguments_are_carried_out(local, prefix):
    arguments = "--allow-run-as-root -x A='b c' -x 'KEP*' -mca pml ob1 --oversubscribe -map-by slot"
    script = f'echo "$A $KEPT $OMPI_MCA_pml"; {prefix}/test-programs/plain_mpi'
    flags = ["--mpi-args", arguments, "--binding-args", "--bind-to core", "-np", 3, "-H", "localhost:1"]
    flags += ["--exclude-env", "KEPT"]
    job = local(*flags, "sh", "-c", script, env={"KEPT": "d"}).exits()
    assert job.lines[-2:] == ["b c d ob1", "rank=2 size=3 on_host=3 total=6 cpus=1"] and job.stderr == ""
    assert "closed quotes" in local("--mpi-args", "-x 'a", "-np", 1, "true").exits(2).stderr
    assert "no effect under --gloo" in local("--gloo", "--mpi-args=--report-bindings", "-np", 1, "true").exits().stderr


@pytest.mark.parametrize("flavour", ["openmpi", "mpich"])
def test_other_arguments_go_to_mpirun(hvdrun, bed, flavour):
    bed.add_nodes(2)
    write_script(bed.directory / "mpirun", f'exec mpirun.{flavour} "$@"')
    variables = {"PATH": f"{bed.directory}:{SYSTEM_PATH}", "SECRET": "$(x) y"}
    arguments = "--map-by node -mca pml ob1" if flavour == "openmpi" else "-ppn 1"
    flags = ["--mpi-args", arguments, "--cycle-time-ms", 3, "--events", "events", "-H", "node1:2,node2:2"]
    command = ["sh", "-c", 'echo "$OMPI_COMM_WORLD_RANK$PMI_RANK $(hostname) $HOROVOD_CYCLE_TIME $SECRET"']
    job = hvdrun(*flags, *command, env=variables).exits()
    assert b"1 node2 3 $(x) y\n" in job.stdout and job.stdout.count(b" y\n") == 4
    assert re.fullmatch(
        r"hvdrun: mpirun starts the job, since only it knows .*, and no effect of --events\n", job.stderr_under_mpirun
    )
    shown = json.loads(hvdrun("--dry-run", "--json", *flags, *command, env=variables).exits().stdout)["handed_to"]
    assert shown[0] == "mpirun" and shown[-3:] == command and "node1:2,node2:2" in shown and "$(x) y" not in str(shown)


@pytest.mark.parametrize(
    ("ranks", "arguments"),
    [
        (["-np", 2], "--map-by node"),
        (["-np", 2], "-npernode 1"),
        ([], "-npernode 1"),
        ([], "--map-by ppr:1:node"),
        ([], "-np 2 --mca rmaps_base_mapping_policy node"),
    ],
)
def test_mpirun_places_ranks_on_the_whole_list(hvdrun, bed, ranks, arguments):
    bed.add_nodes(2)
    job = hvdrun(*ranks, "-H", "node1:2,node2:2", "--no-prefix", f"--mpi-args={arguments}", "hostname").exits()
    assert sorted(job.stdout.split()) == [b"node1", b"node2"]


@pytest.mark.parametrize(("flavour", "arguments"), [("openmpi", "--map-by node"), ("mpich", "-ppn 1")])
def test_mpirun_gets_the_port_and_the_time_limit(hvdrun, bed, flavour, arguments):
    bed.add_nodes(1, sshd=False)[0].start_sshd(2222)
    write_script(bed.directory / "mpirun", f'exec mpirun.{flavour} "$@"')
    flags = ["-H", "node1", "-p", 2222, "--job-timeout", 999.5, f"--mpi-args={arguments}"]
    write_script(bed.directory / "ssh", 'echo "$MPIEXEC_TIMEOUT" > limit; exec /usr/bin/ssh "$@"')
    job = hvdrun(
        *flags, "--rsh", bed.directory / "ssh", "hostname", env={"PATH": f"{bed.directory}:{SYSTEM_PATH}"}
    ).exits()
    assert b"node1" in job.stdout and (bed.directory / "limit").read_text() == "1000\n"


def test_a_cloud_recipe_is_supervised(hvdrun, bed):
    for node in bed.add_nodes(2, sshd=False):
        node.start_sshd(2222)
    recipe = (
        "--allow-run-as-root --display-map --tag-output -bind-to none -map-by slot -mca pml ob1 -mca btl ^openib "
        "-mca oob_tcp_if_include eth0 -mca plm_rsh_no_tree_spawn 1 -mca plm_rsh_args '-p 2222' "
        "-mca orte_abort_on_non_zero_status 1"
    )
    report = hvdrun("-H", "node1,node2", f"--mpi-args={recipe}", "sh", "-c", "exit $((7 * RANK))").exits(7).stderr
    assert re.search(r"node2 +1 +1\n", report) and report.endswith("rank 1 on node2 exited with status 7\n")


def test_the_login_command_and_its_limit_are_carried_out(local):
    write_script(local.directory / "login", 'echo "$1" >> logins; shift; exec "$@"')
    arguments = f"--prtemca plm_ssh_agent {local.directory}/login --prtemca plm_ssh_num_concurrent 1"
    assert local("-H", "ann@elm,ann@ash", f"--mpi-args={arguments}", "printenv", "RANK").exits().lines == ["0", "1"]
    assert (local.directory / "logins").read_text() == "ann@elm\nann@ash\n"


def test_the_user_s_settings_reach_either_mpirun(local, tools):
    write_script(local.directory / "mpirun", 'exec mpirun.mpich "$@"')
    flags = ["-np", 1, "--bind-to", "core", "--output-filename", "logs", "--mpi-args", "-x B=2 -genv A 1"]
    local(*flags, "sh", "-c", "echo $A $B $(nproc)", env=tools).exits()
    assert (local.directory / "logs/rank.0.stdout").read_text().endswith("1 2 1\n")
    write_script(local.directory / "mpirun", 'exec mpirun.openmpi "$@"')
    flags = [
        "-np",
        1,
        "--network-interface",
        "lo",
        "--mpi-args",
        "--mca btl_tcp_if_exclude x --mca plm_rsh_args -q --novm",
        "-p",
        2222,
    ]
    shown = local("--dry-run", *flags, "true", env={**tools, "OMPI_MCA_pml": "ucx"}).exits().stdout
    assert b"mpirun" in shown and b"ob1" not in shown and b"if_include" not in shown
    assert shown.count(b"plm_rsh_args") == 1 and b"plm_rsh_args '-p 2222 -q'" in shown


def test_mpirun_s_status_and_signals_pass(local, tools):
    write_script(
        local.directory / "mpirun",
        '[ "$1" = --version ] && exec echo Open MPI; trap "exit 6" TERM; echo up >&2; while sleep 0.02; do :; done',
    )
    local("--mpi-args=--novm", "-np", 1, "true", env=tools).says("up\n").signal(signal.SIGTERM).exits(6)
    write_script(local.directory / "mpirun", "echo other")
    assert "names none of Open MPI" in local("--mpi-args=--novm", "-np", 1, "true", env=tools).exits(2).stderr


def test_jsrun_is_the_default_where_there_is_one(local, tools):
    job = local("--mpi-args", "-x A", "--cycle-time-ms", 3, "-np", 3, "./train", "a b", env={**tools, **LSF}).exits(5)
    assert job.stdout.decode().splitlines() == [
        *[
            "--erf_input",
            (local.directory / "path").read_text().strip(),
            "--smpiargs",
            "-x A",
            "./train",
            "a b",
            "3",
            "700",
        ],
        *["overlapping_rs: allow", "cpu_index_using: logical", ""],
        "rank: 0: { hostname: elm; cpu: * ; gpu: * ; mem: * }",
        "rank: 1: { hostname: elm; cpu: * ; gpu: * ; mem: * }",
        "",
        "rank: 2: { hostname: ash; cpu: * ; gpu: * ; mem: * }",
    ]
    assert local("--jsrun", "--binding-args", "-n 4", "x", env={**tools, **LSF}).exits(5).stdout == b"-n\n4\nx\n\n"
    assert local("--mpi", "-H", "localhost", "echo", "own", env={**tools, **LSF}).exits().lines == ["own"]
    assert "needs an LSF job" in local("--jsrun", "-np", 1, "true", env=tools).exits(2).stderr


def test_jsrun_with_csm(local, tools):
    write_script(
        local.directory / "csm_allocation_query", "printf 'compute_nodes:\\n - oak\\n - elm\\nisolated_cores: 1\\n'"
    )
    write_script(
        local.directory / "csm_node_attributes_query",
        "echo 'Record_1: {discovered_cores: 44, discovered_sockets: 2, discovered_gpus: 6}'",
    )
    variables = {**tools, **LSF, "CSM_ALLOCATION_ID": "1"}
    ranks = re.findall(
        r"hostname: (\w+); cpu: \{(\d+)-(\d+)\}", local("--dry-run", "x", env=variables).exits().stdout.decode()
    )
    width = int(ranks[0][2]) + 1
    assert width % 7 == 0 and ranks == [
        (host, str(n * width), str((n + 1) * width - 1)) for host in ("elm", "oak") for n in range(6)
    ]
    assert "but has 6 GPUs" in local("-H", "elm:7", "x", env=variables).exits(2).stderr
