"""Bus bandwidth and a training step, beside PyTorch's own backend."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from .. import torch as hvd
from .resnet import resnet50
from .support import HAS_BACKEND, finish_work, join_pytorch_group, say


class Sizes(NamedTuple):
    mebibytes: list[int]
    batch: int
    pixels: int
    turns: int
    calls: int  # In a turn, with no wait for the GPU between them.


SIZES = {"cuda": Sizes([1, 16, 64, 256], 64, 224, 7, 8), "cpu": Sizes([1, 16], 2, 32, 1, 1)}
TARGET_FROM_MEBIBYTES = 16
BANDWIDTH_TARGET = 0.95


def median_seconds(device: torch.device, candidates: Sequence[Callable[[], object]]) -> list[float]:
    """They take turns, and the first turn is not counted. Each time is the slowest rank's."""
    sizes = SIZES[device.type]
    seconds: list[list[float]] = [[] for _ in candidates]
    for _ in range(sizes.turns + 1):
        for own, candidate in zip(seconds, candidates, strict=True):
            hvd.barrier()
            began = time.perf_counter()
            for _ in range(sizes.calls):
                candidate()
            finish_work(device)
            own.append((time.perf_counter() - began) / sizes.calls)
    return [statistics.median(own[1:]) for own in hvd.allreduce(torch.tensor(seconds), op=hvd.Max).tolist()]


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def measure_bandwidth(device: torch.device) -> None:
    say(f"allreduce on {hvd.size()} ranks, bus bandwidth in GB/s\n{'MiB':>6} {'PyTorch':>9} {'hvdrun':>9} {'ratio':>6}")
    for mebibytes in SIZES[device.type].mebibytes:
        values = torch.randn(mebibytes << 18, device=device).mul_(1e-30)
        calls = [functools.partial(dist.all_reduce, values), functools.partial(hvd.allreduce_, values, op=hvd.Sum)]
        gigabytes = values.nbytes * 2 * (hvd.size() - 1) / hvd.size() / 1e9
        theirs, ours = (gigabytes / seconds for seconds in median_seconds(device, calls))
        target = f"  target {BANDWIDTH_TARGET}: {verdict(ours >= BANDWIDTH_TARGET * theirs)}"
        row = f"{mebibytes:6} {theirs:9.2f} {ours:9.2f} {ours / theirs:6.2f}"
        say(row + target if mebibytes >= TARGET_FROM_MEBIBYTES else row)


def training_step(device: torch.device, group: Any) -> Callable[[], None]:
    """Without a group, under DistributedOptimizer."""
    sizes, model = SIZES[device.type], resnet50().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
    if group is None:
        hvd.broadcast_parameters(model.state_dict(), 0)
        optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters())
    else:
        # Horovod's API does not send the buffers either.
        model = DistributedDataParallel(model, process_group=group, broadcast_buffers=False)
    finish_work(device)
    images = torch.randn(sizes.batch, 3, sizes.pixels, sizes.pixels, device=device)
    labels = torch.randint(1000, (sizes.batch,), device=device)

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    return step


def measure_training(device: torch.device) -> None:
    groups = {f"DDP on {dist.get_backend()}": dist.group.WORLD, "DistributedOptimizer": None}
    if HAS_BACKEND:
        groups["DDP on hvd"] = dist.new_group(backend="hvd")
    seconds = median_seconds(device, [training_step(device, group) for group in groups.values()])
    say(f"a step of ResNet-50 in float32, {SIZES[device.type].batch} images for each rank")
    for index, (name, own) in enumerate(zip(groups, seconds, strict=True)):
        target = f" {own / seconds[0]:6.2f}  target 1: {verdict(own <= seconds[0])}"
        say(f"{name:>22} {own * 1e3:8.1f} ms{target if index > 0 else ''}")


def measure(device: torch.device) -> None:
    join_pytorch_group(device)
    measure_bandwidth(device)
    measure_training(device)
    dist.destroy_process_group()
