"""usage: torch_mistakes.py MISTAKE [TIMEOUT]. The last rank makes one from which the job does not recover."""

import contextlib
import datetime
import os
import signal
import sys

import torch
import torch.distributed as dist

mistake, timeout = sys.argv[1], datetime.timedelta(seconds=float([*sys.argv, 1800][2]))
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
is_last = rank == size - 1

if mistake.startswith("recorded"):
    # Gloo is taken for NCCL, so that its collectives are read from the flight recorder.
    from _hvdrun_hook import collectives, process_groups

    process_groups.flight_recorded_backend = lambda torch, group: "gloo"
    collectives.is_recorded = lambda group, on_cpu: True

    # The recorder still has this group's entries when the next one gets its name.
    dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=size)
    earlier = dist.new_group()
    for _ in range(3):
        dist.barrier(earlier)
    dist.destroy_process_group()

if is_last and mistake == "absent":
    signal.pause()
dist.init_process_group("gloo", timeout=timeout if mistake == "absent" else None)
dist.barrier()
group = dist.new_group(timeout=timeout)

values = torch.ones(1000)
if mistake == "skip":
    weight = torch.nn.Parameter(torch.ones(1))
    optimizer = torch.optim.SGD([weight], lr=0.1)
    dist.barrier()
    if not is_last:
        dist.all_reduce(values)
    optimizer.step()
    signal.pause()
if is_last and mistake in ("sleep", "recorded-sleep"):
    signal.pause()
if mistake == "caught":
    if rank == 0:
        with contextlib.suppress(RuntimeError):
            dist.all_reduce(values, group=group)
    dist.barrier()
    assert rank != 0, "a fault of its own"
    signal.pause()
if is_last and mistake == "exit":
    sys.exit()
if is_last and mistake in ("other", "recorded-other"):
    dist.broadcast(values, 0, group)
if is_last and mistake == "size":
    values = torch.ones(2000)
dist.all_reduce(values, group=group)
