"""Turns a collective of torch.distributed into operations of libhvd's, on flat buffers."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._errors import UsageError
from .._native import libhvd
from ._tensors import NewRows, buffer_of, copy_result, dense, sparse_parts, sparse_sum
from ._work import Works

Kind, Op = libhvd.Kind, libhvd.Op
ReduceOp = dist.ReduceOp.RedOpType
OPS = {
    ReduceOp.SUM: Op.sum,
    ReduceOp.AVG: Op.average,
    ReduceOp.MIN: Op.min,
    ReduceOp.MAX: Op.max,
    ReduceOp.PRODUCT: Op.product,
    ReduceOp.PREMUL_SUM: Op.sum,
}
BITWISE_OPS = {ReduceOp.BAND: operator.and_, ReduceOp.BOR: operator.or_, ReduceOp.BXOR: operator.xor}


def overlap(a: Tensor, b: Tensor) -> bool:
    return bool(a.data_ptr() < b.data_ptr() + b.nbytes and b.data_ptr() < a.data_ptr() + a.nbytes)


class Call:
    """Collects the operations of libhvd's that make up one collective, and the copies that follow them."""

    __slots__ = ("_gpu_through_host", "_ranks", "_wait", "after", "handles", "on_gpu")

    def __init__(self, ranks: libhvd.Communicator, is_blocking: bool, gpu_through_host: bool) -> None:
        self._ranks, self._gpu_through_host = ranks, gpu_through_host
        # PyTorch has made buckets already, so nothing is held back for fusion.
        self._wait = math.inf if is_blocking else 0
        self.handles: list[libhvd.Handle] = []
        self.after: list[Callable[[], object]] = []
        self.on_gpu: list[Tensor] = []  # What libhvd reads or writes there.

    def finish(self) -> None:
        for task in self.after:
            task()

    def read(self, tensor: Tensor) -> Tensor:
        return dense(tensor).cpu() if self._gpu_through_host and tensor.is_cuda else dense(tensor)

    def written(self, tensor: Tensor) -> Tensor:
        own = self.read(tensor)
        if own is not tensor:
            self.after.append(functools.partial(copy_result, own, tensor))
        return own

    def joined(self, tensors: Sequence[Tensor]) -> Tensor:
        self._check_list(tensors)
        return torch.cat([self.read(tensor).detach().view(-1) for tensor in tensors])

    def written_in_parts(self, tensors: Sequence[Tensor]) -> Tensor:
        """Each rank fills one of the tensors."""
        self._check_list(tensors)
        sizes, index = [tensor.numel() for tensor in tensors], len(self.handles)
        whole = torch.empty(sum(sizes), dtype=tensors[0].dtype, device=self.read(tensors[0].new_empty(0)).device)
        self.expect_splits(index, sizes)
        for part, tensor in zip(whole.split(sizes), tensors, strict=True):
            self.after.append(functools.partial(copy_result, part, tensor))
        return whole

    def expect_splits(self, index: int, sizes: list[int]) -> None:
        handles = self.handles

        def check() -> None:
            if (sent := handles[index].splits) != sizes:
                raise UsageError(f"the outputs have {sizes} elements, but the ranks have sent {sent}")

        self.after.append(check)

    def _check_list(self, tensors: Sequence[Tensor]) -> None:
        if len(tensors) != self._ranks.size or len({tensor.dtype for tensor in tensors}) > 1:
            raise UsageError(f"it needs a list of {self._ranks.size} tensors of one dtype")

    def submit(self, kind: libhvd.Kind, source: Tensor | None, target: Tensor | None = None, **options: Any) -> None:
        op = options.get("op")
        if source is not None and target is not None and overlap(source, target):
            source = source.detach().clone()
        inputs = [] if source is None else [buffer_of(source, (source.numel(),), op)]
        outputs = [] if target is None else [buffer_of(target, (target.numel(),), op)]
        wait: float | None = self._wait
        if (first := target if source is None else source) is not None and first.is_cuda:
            if kind not in (Kind.send, Kind.recv):
                Works.enqueue_last_on_gpu()
            self.on_gpu += [tensor for tensor in (source, target) if tensor is not None]
            # This wait would be the host's. The work's follows at once.
            wait = None if wait else 0
        self.handles.append(self._ranks.submit(kind, inputs, outputs, (source, target), wait, **options))

    def reduce(self, kind: libhvd.Kind, source: Tensor, target: Tensor | None, reduce_op: Any, root: int = 0) -> None:
        """Without a target, in place."""
        kind_of_op = reduce_op.op
        if (op := OPS.get(kind_of_op)) is None:
            self._reduce_bitwise(kind, source, target, kind_of_op, root)
        elif op is Op.sum and kind_of_op == ReduceOp.PREMUL_SUM:
            self.submit(kind, source, target, op=op, rank=root, prescale=float(reduce_op.__getstate__()[1]))
        else:
            self.submit(kind, source, target, op=op, rank=root)

    def _reduce_bitwise(self, kind: libhvd.Kind, source: Tensor, target: Tensor | None, op: Any, root: int) -> None:
        if op not in BITWISE_OPS or source.is_floating_point() or source.is_complex():
            raise UsageError(f"it cannot take the {op.name} of tensors of {source.dtype}")
        rank, size = self._ranks.rank, self._ranks.size
        result = source if target is None else target
        rows = source.new_empty(size, result.numel())
        self.submit(Kind.allgather if target is None else Kind.alltoall, source, rows)
        if kind is not Kind.reduce or rank == root:
            self.after.insert(0, lambda: copy_result(functools.reduce(BITWISE_OPS[op], rows).clone(), result))

    def reduce_sparse(self, tensor: Tensor, reduce_op: Any) -> None:
        if reduce_op.op not in (ReduceOp.SUM, ReduceOp.AVG):
            raise UsageError("a sparse tensor's op must be SUM or AVG")
        parts = [self.read(part) for part in sparse_parts(tensor)]
        indices, values = results = [NewRows(part) for part in parts]
        for part, result in zip(parts, results, strict=True):
            buffers = [buffer_of(part, part.shape)]
            self.handles.append(self._ranks.submit(Kind.allgather, buffers, [], part, 0, allocate=result))
        divisor = self._ranks.size if reduce_op.op == ReduceOp.AVG else 1
        self.after.append(
            torch.no_grad()(lambda: tensor.copy_(sparse_sum(indices.tensor, values.tensor, tensor.shape, divisor)))
        )
