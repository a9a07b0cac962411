"""usage: torch_mistakes.py MISTAKE [TIMEOUT]. The last rank makes one from which the job does not recover."""

import datetime
import os
import signal
import sys

import torch
import torch.distributed as dist

mistake, timeout = sys.argv[1], datetime.timedelta(seconds=float([*sys.argv, 1800][2]))
is_last = int(os.environ["RANK"]) == int(os.environ["WORLD_SIZE"]) - 1

if mistake.startswith("recorded"):
    # Gloo is taken for NCCL, so that its collectives are read from the flight recorder.
    from _hvdrun_hook import process_groups

    process_groups.flight_recorded_backend = lambda torch, group: "gloo"
    process_groups.needs_dispatcher = lambda backend: False

if is_last and mistake == "absent":
    signal.pause()
dist.init_process_group("gloo", timeout=timeout if mistake == "absent" else None)
group = dist.new_group(timeout=datetime.timedelta(minutes=5))
dist.barrier()
dist.distributed_c10d._set_pg_timeout(timeout, group)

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
if is_last and mistake == "exit":
    sys.exit()
if is_last and mistake in ("other", "recorded-other"):
    dist.broadcast(values, 0, group)
if mistake == "root":
    dist.broadcast(values, int(is_last), group)
    dist.barrier()
if is_last and mistake == "size":
    values = torch.ones(2000)
dist.all_reduce(values, group=group)
