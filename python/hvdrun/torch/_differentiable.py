"""The blocking collectives, with Horovod's gradients. Those assume that the ranks' losses are averaged."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _job
from ._asynchronous import chosen_op, start_allreduce, start_alltoall, start_broadcast, start_by_rows
from ._job import ProcessSet, global_process_set
from ._submit import Average, Reduction, Sum, split_compression
from .compression import Compression

Mapping = Callable[[Sequence[Tensor]], Sequence[Tensor]]


class Collective(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, forward: Mapping, backward: Mapping, *tensors: Tensor) -> tuple[Tensor, ...]:
        context.map_gradients = backward
        return tuple(forward(tensors))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *context.map_gradients(gradients)


def apply(
    forward: Mapping, backward: Mapping, tensors: Iterable[Tensor], compressor: Any = Compression.none
) -> list[Tensor]:
    compressed = [compressor.compress(tensor) for tensor in tensors]
    inputs = [tensor for tensor, _ in compressed]
    is_tracked = torch.is_grad_enabled() and any(getattr(tensor, "requires_grad", False) for tensor in inputs)
    results = Collective.apply(forward, backward, *inputs) if is_tracked else forward(inputs)
    return [compressor.decompress(result, context) for result, (_, context) in zip(results, compressed, strict=True)]


def reduce_all(
    tensors: Iterable[Tensor], name: str | None, compression: Any, reduction: Reduction, ranks: ProcessSet
) -> list[Tensor]:
    compressor, in_fp16 = split_compression(compression)
    compressed = reduction._replace(in_fp16=True) if in_fp16 else reduction
    return apply(
        lambda inputs: start_allreduce(inputs, name, compressed, ranks, in_place=False, blocking=True).wait(),
        lambda gradients: reduce_all(gradients, None, Compression.none, compressed, ranks),
        tensors,
        compressor,
    )


def gather_all(tensors: Iterable[Tensor], name: str | None, ranks: ProcessSet, is_group: bool) -> list[Tensor]:
    own_rows: list[slice] = []

    def forward(inputs: Sequence[Tensor]) -> Any:
        pending = start_by_rows(inputs, name, None, ranks, is_group, blocking=True)
        results, rank = pending.wait(), pending.ranks.rank
        for handle in pending.handles:
            own_rows.append(slice(sum(handle.splits[:rank]), sum(handle.splits[: rank + 1])))
        return results

    def backward(gradients: Sequence[Tensor]) -> list[Tensor]:
        averages = average_all(gradients, ranks)
        return [average[rows] for average, rows in zip(averages, own_rows, strict=True)]

    return apply(forward, backward, tensors)


def average_all(gradients: Sequence[Tensor], ranks: ProcessSet) -> list[Tensor]:
    return reduce_all(gradients, None, Compression.none, Reduction(Average), ranks)


def scatter_all(
    tensors: Iterable[Tensor],
    name: str | None,
    compression: Any,
    reduction: Reduction,
    ranks: ProcessSet,
    is_group: bool,
) -> list[Tensor]:
    compressor, in_fp16 = split_compression(compression)
    compressed = reduction._replace(in_fp16=in_fp16)

    def backward(gradients: Sequence[Tensor]) -> list[Tensor]:
        factor = (ranks.size() or 1 if reduction.op == Sum else 1) * reduction.prescale * reduction.postscale
        return gather_all([gradient * factor for gradient in gradients], None, ranks, is_group)

    return apply(
        lambda inputs: start_by_rows(inputs, name, compressed, ranks, is_group, blocking=True).wait(),
        backward,
        tensors,
        compressor,
    )


def allreduce(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    compression: Any = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    """A new tensor: postscale_factor * op(prescale_factor * tensor), over the ranks. The default op is Average."""
    reduction = Reduction(chosen_op(op, average), prescale_factor, postscale_factor)
    return reduce_all([tensor], name, compression, reduction, process_set)[0]


def grouped_allreduce(
    tensors: Iterable[Tensor],
    average: bool | None = None,
    name: str | None = None,
    compression: Any = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> list[Tensor]:
    """Several allreduces as one operation."""
    reduction = Reduction(chosen_op(op, average), prescale_factor, postscale_factor)
    return reduce_all(tensors, name, compression, reduction, process_set)


def allgather(tensor: Tensor, name: str | None = None, process_set: ProcessSet = global_process_set) -> Tensor:
    """All ranks' tensors, joined along the first dimension, whose size may differ."""
    return gather_all([tensor], name, process_set, is_group=False)[0]


def grouped_allgather(
    tensors: Iterable[Tensor], name: str | None = None, process_set: ProcessSet = global_process_set
) -> tuple[Tensor, ...]:
    return tuple(gather_all(tensors, name, process_set, is_group=True))


def broadcast(
    tensor: Tensor, root_rank: int, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Tensor:
    """A copy of the tensor of `root_rank`, a rank of the job."""

    def backward(gradients: Sequence[Tensor]) -> list[Tensor]:
        (average,) = average_all(gradients, process_set)
        return [average if _job.rank() == root_rank else torch.zeros_like(average)]

    return apply(
        lambda inputs: start_broadcast(inputs[0], root_rank, name, process_set, in_place=False, blocking=True).wait(),
        backward,
        [tensor],
    )[0]


def alltoall(
    tensor: Tensor,
    splits: Tensor | Iterable[int] | None = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Sends splits[r] rows to rank r, or equal parts. Returns the received rows, and with splits their numbers too."""
    received_splits: list[Tensor] = []

    def forward(inputs: Sequence[Tensor]) -> list[Tensor]:
        received, rows = start_alltoall(inputs[0], splits, name, process_set, blocking=True).wait()
        received_splits.append(rows)
        return [received]

    def backward(gradients: Sequence[Tensor]) -> list[Tensor]:
        returned, _ = alltoall(gradients[0], received_splits[0], process_set=process_set)
        # The splits may leave rows out.
        return [torch.cat([returned, returned.new_zeros(len(tensor) - len(returned), *returned.shape[1:])])]

    (result,) = apply(forward, backward, [tensor])
    return result if splits is None else (result, received_splits[0])


def reducescatter(
    tensor: Tensor,
    name: str | None = None,
    compression: Any = Compression.none,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Tensor:
    """This rank's rows of an allreduce. Where they do not divide evenly, the first ranks get one more."""
    reduction = Reduction(op, prescale_factor, postscale_factor)
    return scatter_all([tensor], name, compression, reduction, process_set, is_group=False)[0]


def grouped_reducescatter(
    tensors: Iterable[Tensor],
    name: str | None = None,
    compression: Any = Compression.none,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[Tensor]:
    reduction = Reduction(op, prescale_factor, postscale_factor)
    return scatter_all(tensors, name, compression, reduction, process_set, is_group=True)
