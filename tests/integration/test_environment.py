"""What the workers' environment holds, and what it must not."""

import json

SHOW = ["python3", "-c", "import json, os; print(json.dumps(dict(os.environ)))"]


def environments(job):
    return [json.loads(line) for line in job.exits().lines]


def test_values_arrive_byte_for_byte(hvdrun, bed):
    bed.add_nodes(1)
    env = {"QUOTES": "'\" $(touch ran) `x` \\", "LINES\nODD.NAME": "a\nb\r", "BYTES": "\udcfe", "EMPTY": ""}
    env |= {f"LARGE{index}": "x" * 120_000 for index in range(6)}
    for seen in environments(hvdrun("-H", "localhost,node1", *SHOW, env=env)):
        assert seen.items() >= env.items()


def test_secrets_reach_no_command_line_and_no_log(hvdrun, bed):
    (node,) = bed.add_nodes(1)
    env = {"TOKEN": "hunter2", "SSH_TOKEN": "hunter2"}
    flags = ["--verbose", "-x", "SSH_TOKEN", "--rsh", "ssh", "-H", "localhost,node1"]
    job = hvdrun(*flags, "sh", "-c", "echo ${#TOKEN}${#SSH_TOKEN}; exec sleep 900", env=env).prints("77", 2)
    assert "hunter2" not in str([node.processes(with_sshd=True), bed.login.processes()])
    assert "hunter2" not in job.signal(15).exits(143).stderr
    assert b"hunter2" not in hvdrun("--dry-run", *flags, env=env).exits().stdout


def test_host_bound_variables_stay_on_their_host(hvdrun, bed):
    own, plain = bed.add_nodes(2, sshd=False)
    own.start_sshd(options="-o SetEnv=CUDA_VISIBLE_DEVICES=3")
    plain.start_sshd()
    env = {"CUDA_VISIBLE_DEVICES": "7", "HOSTNAME": "login", "SSH_AUTH_SOCK": "/run/none", "DISPLAY": ":0"}
    here, first, second = environments(hvdrun("-H", "localhost,node1,node2", *SHOW, env=env))
    assert here.items() >= env.items()
    assert first["CUDA_VISIBLE_DEVICES"] == "3" and first["SSH_CONNECTION"].split()[2] == own.address
    assert not env.keys() & second.keys()


def test_export_and_exclude(hvdrun, bed):
    bed.add_nodes(1)
    env = {"AWS_KEY": "1", "AWS_REGION": "2", "KEPT": "3", "DISPLAY": ":0", "SET": "old"}
    flags = [
        "--exclude-env",
        "AWS_*",
        "-x",
        "AWS_REGION",
        "-x",
        "DISPLAY",
        "-x",
        "SET=a=b",
        "-xEMPTY=",
        "-x",
        "MASTER_PORT=5",
    ]
    for seen in environments(hvdrun(*flags, "-H", "localhost,node1", "WORD=1 2", *SHOW, env=env)):
        expected = {"AWS_REGION": "2", "KEPT": "3", "DISPLAY": ":0", "SET": "a=b", "EMPTY": "", "WORD": "1 2"}
        assert seen.items() >= expected.items() and seen["MASTER_PORT"] == "5" and "AWS_KEY" not in seen


def test_another_user_keeps_their_own_home(hvdrun, bed):
    bed.add_nodes(1)
    (seen,) = environments(hvdrun("-H", "ann@node1", *SHOW))
    assert (seen["USER"], seen["HOME"]) == ("ann", str(bed.directory / "ann"))


def test_flag_beats_config_file_beats_inherited_variable(local):
    (local.directory / "job.yaml").write_text("params:\n  cycle_time_ms: 2\n  cache_capacity: 2\n")
    env = {"HOROVOD_CYCLE_TIME": "3", "HOROVOD_CACHE_CAPACITY": "3", "HOROVOD_FUSION_THRESHOLD": "3"}
    (seen,) = environments(local("-np", 1, "--config-file", "job.yaml", "--cycle-time-ms", 1, *SHOW, env=env))
    assert [seen[name] for name in env] == ["1", "2", "3"]


def test_tcp_flag(local):
    (seen,) = environments(local("-np", 1, "--tcp", *SHOW))
    assert (seen["NCCL_IB_DISABLE"], seen["OMPI_MCA_pml"], seen["OMPI_MCA_btl"]) == ("1", "ob1", "self,vader")


def test_no_pmix_server_under_gloo(local):
    (seen,) = environments(local("-np", 1, "--gloo", *SHOW))
    assert seen["HOROVOD_CONTROLLER"] == "gloo" and not [name for name in seen if name.startswith("PMIX_")]


def test_mpi_yields_only_when_ranks_outnumber_cores(local):
    show = ["sh", "-c", "echo ${OMPI_MCA_mpi_oversubscribe-no}"]
    assert local("-np", 1, *show).exits().lines == ["no"]
    assert local.start("taskset", "1", local.path, "-np", 2, *show).exits().lines == ["1", "1"]


def test_each_rank_is_told_its_gpu(local):
    def gpus(*flags):
        planned = json.loads(local("--dry-run", "--json", *flags).exits().stdout)["ranks"]
        told = local(*flags, "sh", "-c", "echo $HVD_GPU", env={"HVD_GPU": "9"}).exits().lines
        assert told == [str(rank.get("gpu", rank["local_rank"])) for rank in planned]
        return "".join(told)

    (local.directory / "hosts").write_text("localhost slots=3 gpus=2,5\n127.0.0.1 slots=2\n")
    assert [gpus("-np", 3), gpus("-np", 4, "--gpus", "0,0,0,1"), gpus("-np", 2, "--gpus", 3)] == ["012", "0001", "33"]
    assert [gpus("--hostfile", "hosts"), gpus("--hostfile", "hosts", "--gpus", 7)] == ["25201", "25277"]
    assert b"gpus=2,5,2" in local("--dry-run", "--hostfile", "hosts").exits().stdout


def test_the_gpu_of_a_failed_rank_is_left_out(local):
    script = "[ $WORLD_SIZE = 2 ] && exec echo $HVD_GPU; [ $RANK = 1 ] && exit 9; exec sleep 900"
    assert local(
        "-np", 3, "--min-np", 2, "--blacklist-cooldown-range", 3600, 3600, "sh", "-c", script
    ).exits().lines == ["0", "2"]


def test_master_port(local):
    show = ["-np", 1, "printenv", "MASTER_PORT"]
    job = local(*show, env={"MASTER_PORT": "7"}).exits()
    assert job.lines != ["7"] and "-x MASTER_PORT would use yours" in job.stderr
    job = local("-x", "MASTER_PORT", *show, env={"MASTER_PORT": "7"}).exits()
    assert (job.lines, job.stderr) == (["7"], "")
    assert int(local("-x", "MASTER_PORT=0", *show).exits().lines[0]) > 1024
