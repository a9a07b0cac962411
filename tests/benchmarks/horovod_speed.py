"""allreduce_speed's 4KiB and resnet50, through Horovod."""

import statistics
import time

import horovod.torch as hvd
import torch
import torchvision


def measure(name: str, counts: list[int], runs: int) -> None:
    tensors = [torch.zeros(count) for count in counts]
    times = []
    for _ in range(runs):
        hvd.barrier()
        began = time.perf_counter()
        handles = [hvd.allreduce_async_(one, name=f"{name}.{index}", op=hvd.Sum) for index, one in enumerate(tensors)]
        for handle in handles:
            hvd.synchronize(handle)
        times.append((time.perf_counter() - began) * 1e6)
    if hvd.rank() == 0:
        print("time", name, statistics.median(times))


if __name__ == "__main__":
    torch.set_num_threads(1)
    hvd.init()
    measure("4KiB", [1 << 10], 101)
    measure("resnet50", [weights.numel() for weights in torchvision.models.resnet50().parameters()][::-1], 7)
