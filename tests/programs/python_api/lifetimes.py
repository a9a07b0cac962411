"""usage: lifetimes.py horovod|hvd ENDING, on 2 ranks. Signals, forks and threads beside a session, and then its end."""

import multiprocessing
import os
import signal
import sys
import threading
import time

import hvdrun.torch as hvd
import torch
import torch.distributed as dist
from checks import raises
from hvdrun.torch._work import Works

IS_HOROVOD = sys.argv[1] == "horovod"
RANK = int(os.environ["RANK"])
if IS_HOROVOD:
    with raises(ValueError, "duplicate"):
        hvd.init(process_sets=[hvd.ProcessSet([0]), hvd.ProcessSet([0])])
    hvd.init()
elif sys.argv[2] == "retries":
    dist.init_process_group("hvd", init_method=f"file://{os.getcwd()}/first", rank=RANK, world_size=2)
    try:
        raise KeyError
    except KeyError:
        dist.destroy_process_group()
    dist.init_process_group("hvd")
else:
    dist.init_process_group("hvd")
SIDE = None if IS_HOROVOD else dist.new_group()


def total(name):
    if IS_HOROVOD:
        return hvd.allreduce(torch.ones(1), name=name, op=hvd.Sum)
    dist.all_reduce(own := torch.ones(1), group=SIDE if name == "unanswered" else None)
    return own


def start_recv(group=None):
    """Returns libhvd's handle, which tells whether it is done without taking its error."""
    dist.irecv(torch.ones(1), 1 - RANK, group)
    return next(work.handles[0] for works in Works.all for work in works.pending if not work.sequence)


def in_child():
    with raises((ValueError, RuntimeError), "fork"):
        total("child")


if RANK == 0:
    # The timer's thread needs the GIL during the wait.
    with raises(KeyboardInterrupt):
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        total("unanswered")
assert total("after Ctrl-C") == 2

for _ in torch.utils.data.DataLoader(range(4), num_workers=2, multiprocessing_context="fork"):
    assert total("beside a loader") == 2
child = multiprocessing.get_context("fork").Process(target=in_child)
child.start()
child.join()
if os.fork() == 0:
    sys.exit()
assert (child.exitcode, os.wait()[1], total("after forks")) == (0, 0, 2)
print("right", flush=True)
total("both have printed")

if sys.argv[2] == "pending":
    late = hvd.allreduce_async(torch.ones(9), name=f"own {RANK}") if IS_HOROVOD else dist.irecv(torch.ones(9), 1 - RANK)
    if RANK == 1:
        threading.Thread(target=total, args=["in a daemon"], daemon=True).start()
elif sys.argv[2] == "outlives":
    # Rank 0 ends first, which fails an operation that nothing waits for.
    if RANK == 1:
        late = hvd.allreduce_async(torch.ones(9)) if IS_HOROVOD else start_recv()
        while not (hvd.poll(late) if IS_HOROVOD else late.ready()):
            time.sleep(0.01)
elif sys.argv[2] == "retries":
    # The exit begins while a callback runs, which then calls the binding.
    begun, side = threading.Event(), start_recv(SIDE)

    def linger(future):
        begun.set()
        while threading.current_thread() is not threading.main_thread() and threading.main_thread().is_alive():
            time.sleep(0.01)
        for _ in range(20):
            time.sleep(0.01)
            side.ready()

    dist.all_reduce(torch.ones(1 << 22), async_op=True).get_future().then(linger)
    begun.wait()
elif RANK == 1:
    raise KeyError("the first failure")
else:
    total("in vain")
