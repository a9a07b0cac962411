"""Every collective and dtype through Horovod's API and the backend, and their order with PyTorch's streams."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import torch as hvd
from .support import HAS_BACKEND, finish_work, join_pytorch_group, keep_busy, say

INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
DTYPES = [*INTEGERS, *FLOATS, torch.bool, torch.complex64]
COMBINE = {
    hvd.Sum: torch.add,
    hvd.Average: torch.add,
    hvd.Min: torch.minimum,
    hvd.Max: torch.maximum,
    hvd.Product: torch.mul,
}


class Cases:
    """Inputs whose results are exact in their dtype, on up to 8 ranks and in any order."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.rank, self.size, self.count = device, hvd.rank(), hvd.size(), 0

    def of_rank(self, rank: int, dtype: torch.dtype) -> Tensor:
        places = torch.arange(self.size * 1001).view(self.size, 1001)
        values = torch.where((places + rank) % self.size < 2, 1 + (places + 2 * rank) % 3, 1)
        return (values > 1 if dtype == torch.bool else values).to(dtype)

    def own(self, dtype: torch.dtype) -> Tensor:
        return self.of_rank(self.rank, dtype).to(self.device)

    def all(self, dtype: torch.dtype) -> list[Tensor]:
        return [self.of_rank(rank, dtype) for rank in range(self.size)]

    def reduced(self, dtype: torch.dtype, op: int) -> Tensor:
        total = functools.reduce(COMBINE[op], self.all(dtype))
        if op != hvd.Average:
            return total
        return total // self.size if dtype in INTEGERS else total / self.size

    def expect(self, what: str, result: Tensor, expected: Tensor) -> None:
        self.count += 1
        # An average can be rounded.
        torch.testing.assert_close(result.cpu(), expected, msg=lambda text: f"{what} on rank {self.rank}: {text}")
        assert result.device == self.device, f"{what}: the result is on {result.device}"


def ops_for(dtype: torch.dtype) -> list[int]:
    return {torch.bool: [hvd.Min, hvd.Max], torch.complex64: [hvd.Sum, hvd.Average]}.get(dtype, list(COMBINE))


def check_horovod(cases: Cases, dtype: torch.dtype) -> None:
    rank, own, every, expect = cases.rank, cases.own(dtype), cases.all(dtype), cases.expect
    for op in ops_for(dtype):
        reduced = cases.reduced(dtype, op)
        expect(f"allreduce {op} of {dtype}", hvd.allreduce(own, op=op), reduced)
        first, rest = hvd.grouped_allreduce_([own[0, :3].clone(), own.clone().t()], op=op)
        expect(
            f"grouped allreduce {op} of {dtype}",
            torch.cat([first, rest.t().flatten()]),
            torch.cat([reduced[0, :3], reduced.flatten()]),
        )
        expect(f"reducescatter {op} of {dtype}", hvd.reducescatter(own, op=op)[0], reduced[rank])
    expect(f"broadcast of {dtype}", hvd.broadcast(own, 1), every[1])
    uneven = torch.cat([tensor[: peer + 1] for peer, tensor in enumerate(every)])
    expect(f"allgather of {dtype}", hvd.allgather(own[: rank + 1]), uneven)
    expect(f"alltoall of {dtype}", hvd.alltoall(own), torch.stack([tensor[rank] for tensor in every]))


def check_horovod_options(cases: Cases) -> None:
    own, total = cases.own(torch.float32), cases.reduced(torch.float32, hvd.Sum)
    cases.expect("compression", hvd.allreduce(own, op=hvd.Sum, compression=hvd.Compression.fp16), total)
    cases.expect("scale factors", hvd.allreduce(own, op=hvd.Sum, prescale_factor=4, postscale_factor=0.5), 2 * total)
    cases.expect("a sparse allreduce", hvd.allreduce(own.to_sparse(), op=hvd.Sum).to_dense(), total)
    huge = torch.full((5,), 2.0**127)
    cases.expect("an average whose sum overflows", hvd.allreduce(huge.to(cases.device)), huge)


def check_backend(cases: Cases, dtype: torch.dtype, group: Any) -> None:
    rank, size, every, expect = cases.rank, cases.size, cases.all(dtype), cases.expect
    total, op = cases.reduced(dtype, hvd.Sum), dist.ReduceOp.SUM
    rows, row = torch.empty_like(cases.own(dtype)), torch.empty_like(cases.own(dtype)[0])
    dist.all_reduce(own := cases.own(dtype), op, group)
    expect(f"all_reduce of {dtype}", own, total)
    dist.reduce(own := cases.own(dtype), 1, op, group)
    expect(f"reduce of {dtype}", own, total if rank == 1 else every[rank])
    dist.broadcast(own := cases.own(dtype), 1, group)
    expect(f"broadcast of {dtype}", own, every[1])
    own = cases.own(dtype)
    dist.reduce_scatter(row, list(own), op, group)
    expect(f"reduce_scatter of {dtype}", row, total[rank])
    dist.all_gather(list(rows), own[0], group)
    expect(f"all_gather of {dtype}", rows, torch.stack([tensor[0] for tensor in every]))
    dist.gather(own[1], list(rows) if rank == 0 else None, 0, group)
    expect(f"gather of {dtype}", rows, torch.stack([tensor[1 if rank == 0 else 0] for tensor in every]))
    dist.scatter(row, list(own) if rank == 0 else None, 0, group)
    expect(f"scatter of {dtype}", row, every[0][rank])
    dist.all_to_all_single(rows, own, group=group)
    expect(f"all_to_all of {dtype}", rows, torch.stack([tensor[rank] for tensor in every]))
    sending = dist.isend(own, (rank + 1) % size, group)
    dist.recv(rows, (rank - 1) % size, group)
    sending.wait()
    expect(f"recv of {dtype}", rows, every[rank - 1])


def check_stream_order(cases: Cases, what: str, start: Callable[[Tensor], Callable[[], Tensor]]) -> None:
    """`start` begins a sum, and returns its wait. Rank 1's input is late, the wait is in another stream than the call,
    and the memory is asked for again at once.
    """
    device, count = cases.device, 1 << 20
    other = torch.cuda.Stream(device)
    # The first pass loads the kernels, which can wait for the whole device.
    for delay in (0, 0.5):
        values = torch.zeros(count, device=device)
        finish_work(device)
        keep_busy(device, delay if cases.rank == 1 else 0)
        wait = start(values.add_(1))
        with torch.cuda.stream(other):
            result = wait().clone()
        assert not delay or not other.query(), f"{what}: the host has waited for the GPU"
        del values, wait
        reused = [torch.full((count,), -1.0, device=device) for _ in range(4)]
        finish_work(device)
        cases.expect(what, result, torch.full((count,), float(cases.size)))
        cases.expect(f"memory that was freed after {what}", torch.cat(reused), torch.full((4 * count,), -1.0))


def check_program_order(cases: Cases, group: Any) -> None:
    """Operations on one tensor follow each other without a wait, and a barrier waits for those of any stream."""
    values = torch.ones(1000, device=cases.device)
    finish_work(cases.device)
    with torch.cuda.stream(torch.cuda.Stream(cases.device)):
        keep_busy(cases.device, 0.3 if cases.rank == 1 else 0)
        for _ in range(3):
            dist.all_reduce(values, group=group, async_op=True)
    dist.barrier(group)
    cases.expect("three sums and a barrier", values, torch.full((1000,), float(cases.size**3)))


def check_training(cases: Cases, what: str, distribute: Callable[[Any, Any], tuple[Any, Any]]) -> None:
    """The ranks' steps are those of one process with all their samples."""
    torch.manual_seed(0)
    models = [
        torch.nn.Sequential(*[torch.nn.Linear(64, 64) for _ in range(8)]).double().to(cases.device) for _ in range(2)
    ]
    models[1].load_state_dict(models[0].state_dict())
    samples = torch.randn(cases.size, 4, 64, dtype=torch.float64).to(cases.device)
    alone, together = ((model, torch.optim.SGD(model.parameters(), lr=0.5)) for model in models)
    for (model, optimizer), batch in [(alone, samples), (distribute(*together), samples[cases.rank])]:
        for _ in range(5):
            optimizer.zero_grad()
            keep_busy(cases.device, 0.01)
            model(batch).square().mean().backward()
            optimizer.step()
    expected, result = (torch.nn.utils.parameters_to_vector(model.parameters()).detach() for model in models)
    cases.expect(what, result, expected.cpu())


def check_through_horovod(cases: Cases) -> None:
    for dtype in DTYPES:
        check_horovod(cases, dtype)
    check_horovod_options(cases)
    if cases.device.type == "cuda":
        check_stream_order(
            cases,
            "synchronize()",
            lambda values: functools.partial(hvd.synchronize, hvd.allreduce_async_(values, op=hvd.Sum)),
        )
    check_training(
        cases,
        "DistributedOptimizer",
        lambda model, optimizer: (model, hvd.DistributedOptimizer(optimizer, model.named_parameters())),
    )


def check_through_backend(cases: Cases, group: Any) -> None:
    def wait_of_work(values: Tensor) -> Callable[[], Tensor]:
        work = dist.all_reduce(values, group=group, async_op=True)
        return lambda: work.wait() and values

    def wait_of_future(values: Tensor) -> Callable[[], Tensor]:
        future = dist.all_reduce(values, group=group, async_op=True).get_future()
        return lambda: future.wait()[0]

    for dtype in DTYPES:
        check_backend(cases, dtype, group)
    if cases.device.type == "cuda":
        check_stream_order(cases, "Work.wait()", wait_of_work)
        check_stream_order(cases, "a future", wait_of_future)
        check_program_order(cases, group)
    check_training(
        cases,
        "DDP",
        lambda model, optimizer: (
            torch.nn.parallel.DistributedDataParallel(model, process_group=group, bucket_cap_mb=0.05),
            optimizer,
        ),
    )


def check(device: torch.device) -> None:
    check_through_horovod(cases := Cases(device))
    say(f"Horovod's API: {cases.count} cases on {cases.size} ranks")
    if not HAS_BACKEND:
        return say(f'the backend "hvd": left out, since it needs PyTorch 2.16 and this is {torch.__version__}')
    join_pytorch_group(device)
    check_through_backend(cases := Cases(device), dist.new_group(backend="hvd"))
    dist.destroy_process_group()
    say(f'the backend "hvd": {cases.count} cases')
