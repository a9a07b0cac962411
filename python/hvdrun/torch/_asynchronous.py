"""The collectives that return a handle for poll() and synchronize(), and those that have no gradient."""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Callable, Iterable

from torch import Tensor

from ._job import ProcessSet, global_process_set
from ._submit import Average, Kind, Pending, Reduction, Sum, new_handle, synchronize

only = operator.itemgetter(0)


def chosen_op(op: int | None, average: bool | None) -> int:
    if average is None:
        return Average if op is None else op
    if op is not None:
        raise ValueError("give `op` or `average`, not both")
    warnings.warn("`average` is deprecated; use op=hvd.Average or op=hvd.Sum", DeprecationWarning, stacklevel=3)
    return Average if average else Sum


def start_allreduce(
    tensors: Iterable[Tensor], name: str | None, reduction: Reduction, ranks: ProcessSet, in_place: bool, blocking: bool
) -> Pending:
    tensors = list(tensors)
    is_sparse = len(tensors) == 1 and getattr(tensors[0], "is_sparse", False) and not in_place
    with Pending("allreduce", name, ranks, blocking and not is_sparse) as pending:
        if is_sparse:
            factor = reduction.prescale * reduction.postscale
            pending.sparse_allreduce(tensors[0] if factor == 1 else tensors[0] * factor, reduction.op)
        else:
            pending.allreduce(tensors, reduction, in_place)
    return pending


def start_broadcast(
    tensor: Tensor, root: int, name: str | None, ranks: ProcessSet, in_place: bool, blocking: bool
) -> Pending:
    with Pending("broadcast", name, ranks, blocking) as pending:
        pending.broadcast(tensor, root, in_place)
    return pending


def start_by_rows(
    tensors: Iterable[Tensor],
    name: str | None,
    reduction: Reduction | None,
    ranks: ProcessSet,
    is_group: bool,
    blocking: bool,
) -> Pending:
    with Pending("reducescatter" if reduction else "allgather", name, ranks, blocking) as pending:
        pending.gather_or_scatter(list(tensors), reduction, is_group)
    return pending


def start_alltoall(
    tensor: Tensor, splits: Tensor | Iterable[int] | None, name: str | None, ranks: ProcessSet, blocking: bool
) -> Pending:
    with Pending("alltoall", name, ranks, blocking) as pending:
        pending.alltoall(tensor, splits)
    return pending


def allreduce_async(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> int:
    """Starts allreduce()."""
    reduction = Reduction(chosen_op(op, average), prescale_factor, postscale_factor)
    return new_handle(start_allreduce([tensor], name, reduction, process_set, in_place=False, blocking=False), only)


def allreduce_async_(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> int:
    """Starts allreduce_()."""
    reduction = Reduction(chosen_op(op, average), prescale_factor, postscale_factor)
    return new_handle(start_allreduce([tensor], name, reduction, process_set, in_place=True, blocking=False), only)


def allreduce_(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    """As allreduce(), in place."""
    reduction = Reduction(chosen_op(op, average), prescale_factor, postscale_factor)
    return start_allreduce([tensor], name, reduction, process_set, in_place=True, blocking=True).wait()[0]


def grouped_allreduce_async(
    tensors: Iterable[Tensor],
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> int:
    """Starts grouped_allreduce()."""
    reduction = Reduction(chosen_op(op, average), prescale_factor, postscale_factor)
    return new_handle(start_allreduce(tensors, name, reduction, process_set, in_place=False, blocking=False), tuple)


def grouped_allreduce_async_(
    tensors: Iterable[Tensor],
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> int:
    """Starts grouped_allreduce_()."""
    reduction = Reduction(chosen_op(op, average), prescale_factor, postscale_factor)
    return new_handle(start_allreduce(tensors, name, reduction, process_set, in_place=True, blocking=False), tuple)


def grouped_allreduce_(
    tensors: Iterable[Tensor],
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> list[Tensor]:
    """As grouped_allreduce(), in place."""
    reduction = Reduction(chosen_op(op, average), prescale_factor, postscale_factor)
    return list(start_allreduce(tensors, name, reduction, process_set, in_place=True, blocking=True).wait())


def sparse_allreduce_async(
    tensor: Tensor, name: str | None, op: int, process_set: ProcessSet = global_process_set
) -> Callable[[], Tensor]:
    """Returns a function that waits for the result."""
    with Pending("allreduce", name, process_set) as pending:
        pending.sparse_allreduce(tensor, op)
    return functools.partial(synchronize, new_handle(pending, only))


def allgather_async(tensor: Tensor, name: str | None = None, process_set: ProcessSet = global_process_set) -> int:
    """Starts allgather()."""
    return new_handle(start_by_rows([tensor], name, None, process_set, is_group=False, blocking=False), only)


def grouped_allgather_async(
    tensors: Iterable[Tensor], name: str | None = None, process_set: ProcessSet = global_process_set
) -> int:
    """Starts grouped_allgather()."""
    return new_handle(start_by_rows(tensors, name, None, process_set, is_group=True, blocking=False), tuple)


def broadcast_async(
    tensor: Tensor, root_rank: int, name: str | None = None, process_set: ProcessSet = global_process_set
) -> int:
    """Starts broadcast()."""
    return new_handle(start_broadcast(tensor, root_rank, name, process_set, in_place=False, blocking=False), only)


def broadcast_async_(
    tensor: Tensor, root_rank: int, name: str | None = None, process_set: ProcessSet = global_process_set
) -> int:
    """Starts broadcast_()."""
    return new_handle(start_broadcast(tensor, root_rank, name, process_set, in_place=True, blocking=False), only)


def broadcast_(
    tensor: Tensor, root_rank: int, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Tensor:
    """As broadcast(), in place."""
    return start_broadcast(tensor, root_rank, name, process_set, in_place=True, blocking=True).wait()[0]


def alltoall_async(
    tensor: Tensor,
    splits: Tensor | Iterable[int] | None = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> int:
    """Starts alltoall(). Its result always has the received splits."""
    return new_handle(start_alltoall(tensor, splits, name, process_set, blocking=False), tuple)


def reducescatter_async(
    tensor: Tensor,
    name: str | None = None,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> int:
    """Starts reducescatter()."""
    reduction = Reduction(op, prescale_factor, postscale_factor)
    return new_handle(start_by_rows([tensor], name, reduction, process_set, is_group=False, blocking=False), only)


def grouped_reducescatter_async(
    tensors: Iterable[Tensor],
    name: str | None = None,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> int:
    """Starts grouped_reducescatter()."""
    reduction = Reduction(op, prescale_factor, postscale_factor)
    return new_handle(start_by_rows(tensors, name, reduction, process_set, is_group=True, blocking=False), tuple)


def barrier(process_set: ProcessSet = global_process_set) -> None:
    """Returns once all ranks of the set have called it."""
    with Pending("barrier", None, process_set, blocking=True) as pending:
        pending.submit(Kind.barrier, [], [], [])
    pending.wait()


def join(device: int = -1) -> int:
    """For a rank that has run out of data. Until all have joined, it adds zeros to the others' allreduces.

    Returns the rank that joined last. The zeros are on this rank's own GPU, so `device` only has to be a number.
    """
    operator.index(device)
    with Pending("join", None, global_process_set, blocking=True) as pending:
        handle = pending.submit(Kind.join, [], [], [])
    pending.wait()
    return handle.rank
