"""usage: lifetimes.py horovod|hvd ENDING, on 2 ranks. Signals, forks and threads beside a session, and then its end."""

import multiprocessing
import os
import signal
import sys
import threading

import hvdrun.torch as hvd
import torch
import torch.distributed as dist
from checks import raises

IS_HOROVOD = sys.argv[1] == "horovod"
hvd.init() if IS_HOROVOD else dist.init_process_group("hvd")
RANK = int(os.environ["RANK"])
SIDE = None if IS_HOROVOD else dist.new_group()


def total(name):
    if IS_HOROVOD:
        return hvd.allreduce(torch.ones(1), name=name, op=hvd.Sum)
    dist.all_reduce(own := torch.ones(1), group=SIDE if name == "unanswered" else None)
    return own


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
elif RANK == 1:
    raise KeyError("the first failure")
else:
    total("in vain")
