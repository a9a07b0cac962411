"""What holds under Horovod's API and under torch.distributed alike."""

import os

import pytest


@pytest.mark.parametrize("kind", ["horovod", "gloo", "hvd"])
def test_the_balancer(local, api, kind):
    assert local("-np", 2, *api("balanced"), kind).exits().lines == ["right"] * 2


@pytest.mark.parametrize(
    ("kind", "ending"),
    [("horovod", "pending"), ("hvd", "pending"), ("horovod", "outlives"), ("hvd", "outlives"), ("hvd", "retries")],
)
def test_an_exit_with_operations_pending(local, api, kind, ending):
    assert local("-np", 2, *api("lifetimes"), kind, ending).exits().lines == ["right"] * 2


@pytest.mark.parametrize("kind", ["horovod", "hvd"])
def test_an_exception_while_a_peer_waits(local, api, kind):
    job = local("-np", 2, *api("lifetimes"), kind, "raises").exits(1)
    assert "hvdrun: rank 1 on localhost exited with status 1: KeyError" in job.stderr


@pytest.mark.parametrize(("flags", "yields"), [([], True), (["-x", "OMPI_MCA_mpi_yield_when_idle=0"], False)])
def test_mpi_leaves_the_core_while_it_waits(local, api, flags, yields):
    """The session's start has exchanged messages, for which the setting is changed and put back."""
    code = """import ctypes; from hvdrun._native import libhvd
session = libhvd.join_launcher()
print(ctypes.c_bool.in_dll(ctypes.CDLL("libmpi.so.40"), "opal_progress_yield_when_idle").value)"""
    assert local("--mpi", "-np", 2, *flags, api("checks")[0], "-c", code).exits().lines == [str(yields)] * 2


def test_mpi_does_not_yield_only_at_the_beginning_of_a_wait(local, api):
    """Each loop ends once rank 0 has seen the setting, while its background thread waits."""
    code = """import ctypes, os, time, torch, hvdrun.torch as hvd
hvd.init()
yields = ctypes.c_bool.in_dll(ctypes.CDLL("libmpi.so.40"), "opal_progress_yield_when_idle")
seen = torch.zeros(1)
while not seen:
    handle, has_been_off = hvd.allreduce_async(torch.ones(1)), False
    while not hvd.poll(handle): has_been_off |= not yields.value
    hvd.synchronize(handle)
    seen = hvd.allreduce(torch.tensor([float(has_been_off)]))
while hvd.rank() == 1 and not os.path.exists("seen"): time.sleep(0.01)
handle = hvd.allreduce_async(torch.ones(1))
while hvd.rank() == 0 and not os.path.exists("seen"):
    time.sleep(0.2)
    if yields.value: open("seen", "w")
print(hvd.synchronize(handle).item())"""
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("ranks that share a core always yield")
    job = local("--mpi", "--no-hierarchical-allreduce", "-np", 2, api("checks")[0], "-c", code)
    assert job.exits().lines == ["1.0"] * 2


def test_gradients_of_the_distributed_optimizer_come_from_the_heap(local, api):
    code = """import torch, hvdrun.torch as hvd
hvd.init(); hvd.DistributedOptimizer(torch.optim.SGD(torch.nn.Linear(1, 1).parameters()))
gradient = torch.empty(4 << 20)
(heap,) = (line.split()[0].split("-") for line in open("/proc/self/maps") if "[heap]" in line)
print(int(heap[0], 16) <= gradient.data_ptr() < int(heap[1], 16))"""
    assert local("-np", 1, api("checks")[0], "-c", code).exits().lines == ["True"]


def test_what_other_threads_release_holds_no_python_object(local, api):
    """Such a thread would need the GIL, and abort the process if the interpreter were ending."""
    code = """import sys; from hvdrun._native import libhvd
session = libhvd.join_launcher(); before = sys.getrefcount(session); world = session.world
print(sys.getrefcount(session) - before)"""
    assert local.start(api("checks")[0], "-c", code).exits().stdout == b"0\n"


@pytest.mark.parametrize(
    ("model", "balanced"), [("resnet", "no"), ("densenet", "yes"), ("googlenet", "no"), ("regnet", "yes")]
)
def test_the_example_s_larger_models(local, api, script, model, balanced):
    options = ["-m", model, "-dbs", balanced, "-b", 2, "-e", 1, "--samples", 4, "--checkpoint-steps", 2, "-lr", 0.001]
    lines = local("-np", 2, api("checks")[0], script(local, "examples/pytorch/train.py"), *options).exits().lines
    assert lines[1].startswith("step 2 loss") and "nan" not in lines[1] and lines[3].startswith("test accuracy")


def test_the_example_learns_the_same_with_the_balancer_and_a_slow_rank(local, api, script):
    command = ["-np", 2, api("checks")[0], script(local, "examples/pytorch/train.py"), "-d", "-e", 2]
    equal, balanced = (local(*command, *flags).exits().lines[-1] for flags in (["-dbs", "no"], ["-ft", "-ftc", 1]))
    assert float(balanced.split()[-1]) == pytest.approx(float(equal.split()[-1]), abs=0.01)
