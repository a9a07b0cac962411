"""usage: ddp_uneven.py SEED. A healthy DDP job whose ranks are slow in turns, each time for less than 2 s."""

import ctypes
import random
import sys
import time
from collections.abc import Iterator

import torch
import torch.distributed as dist

chance = random.Random(int(sys.argv[1]))
optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=0)
dist.init_process_group("gloo")
group = dist.new_group()


def delay(longest: float) -> None:
    """All ranks draw the same numbers."""
    seconds, slow, how = longest * chance.random() ** 3, chance.randrange(dist.get_world_size()), chance.randrange(5)
    end = time.monotonic() + seconds
    if slow != dist.get_rank():
        return
    if how == 0:
        ctypes.PyDLL(None).usleep(int(1e6 * seconds))  # with the GIL
    while how == 1 and time.monotonic() < end - seconds / 2:
        torch.ones(64, 64).sum()
    time.sleep(max(end - time.monotonic(), 0))


def batches() -> Iterator[torch.Tensor]:
    for _ in range(4):
        delay(1)
        yield torch.ones(2, 4)


model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4)))
optimizer.add_param_group({"params": list(model.parameters())})
for batch in batches():
    loss = model(batch).sum()
    delay(1.9)
    loss.backward()
    optimizer.step()
    work = dist.all_reduce(torch.ones(1), group=group, async_op=True)
    delay(0.9)
    work.wait()

# Past the warning time, with collectives that have ended unseen, and with no rank waiting.
works = [dist.all_reduce(torch.ones(1), async_op=True)]
works.append(dist.reduce_scatter_tensor(torch.ones(1), torch.ones(dist.get_world_size()), async_op=True))
if chance.random() < 0.5:
    time.sleep(6)
else:
    ctypes.PyDLL(None).sleep(6)
for work in works:
    work.wait()
dist.destroy_process_group()
