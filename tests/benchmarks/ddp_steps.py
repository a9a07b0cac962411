"""Prints the median seconds of a DDP step that only just does something, and of one that takes about 20 ms."""

import statistics
import time

import torch
import torch.distributed as dist


def median_step(width: int, layers: int, samples: int, steps: int) -> float:
    model = torch.nn.parallel.DistributedDataParallel(
        torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(layers)))
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    batch, times = torch.ones(samples, width), []
    for _ in range(steps):
        began = time.perf_counter()
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


dist.init_process_group("gloo")
medians = median_step(4, 1, 1, 1000), median_step(256, 8, 640, 150)
if dist.get_rank() == 0:
    print(*medians)
dist.destroy_process_group()
