"""usage: torch_speed.py gloo|hvd|horovod. Prints median times in microseconds."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable

import hvdrun.torch as hvd
import torch
import torch.distributed as dist

IS_HOROVOD = sys.argv[1] == "horovod"


def measure(label: str, work: Callable[[], object], runs: int) -> None:
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    if (hvd.rank() if IS_HOROVOD else dist.get_rank()) == 0:
        print("time", label, statistics.median(times) * 1e6)


torch.set_num_threads(1)
model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(16)))
optimizer = torch.optim.SGD(model.parameters(), lr=0)
if IS_HOROVOD:
    hvd.init()
    optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters())
else:
    dist.init_process_group(sys.argv[1])
    model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    small, large = torch.zeros(1 << 10), torch.zeros(1 << 22)
    measure("4KiB", lambda: dist.all_reduce(small), 301)
    measure("16MiB", lambda: dist.all_reduce(large), 21)


def reduce_gradients() -> None:
    model(torch.ones(1, 1024)).sum().backward()
    if IS_HOROVOD:
        optimizer.synchronize()


def update() -> None:
    optimizer.zero_grad()
    model(torch.ones(1, 1024)).sum().backward()
    optimizer.step()


measure("step", reduce_gradients, 15)
measure("update", update, 15)
if not IS_HOROVOD:
    dist.destroy_process_group()
