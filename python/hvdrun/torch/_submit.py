"""Starts Horovod's operations in libhvd, and keeps them under their handles."""

from __future__ import annotations

import atexit
import itertools
import math
import operator
import struct
from collections.abc import Callable, Iterable, Sequence
from time import monotonic_ns
from typing import Any, NamedTuple

import torch

from .. import _waits
from .._errors import UsageError
from .._native import libhvd
from . import _job
from ._job import ProcessSet
from ._streams import keep_for
from ._tensors import Buffer, NewRows, buffer_of, copy_result, dense, sparse_parts, sparse_sum
from .compression import FP16Compressor, NoneCompressor

Kind, Op = libhvd.Kind, libhvd.Op
Average, Sum, Adasum, Min, Max, Product = range(6)
OPS = dict(enumerate([Op.average, Op.sum, Op.adasum, Op.min, Op.max, Op.product]))
NAME_IN_USE = (
    "an operation of this name is still pending. Call hvd.synchronize() first, or use another name. Two "
    "DistributedOptimizers need different parameters, under different names, as from named_parameters(prefix=...)"
)
SCALED_AS_FLOAT32 = (torch.float32, torch.float16, torch.bfloat16, torch.complex64)


class Reduction(NamedTuple):
    op: int = Average
    prescale: float = 1.0
    postscale: float = 1.0
    in_fp16: bool = False


def split_compression(compression: Any) -> tuple[Any, bool]:
    """The compressor that is left to apply in Python, and whether libhvd compresses."""
    return (NoneCompressor, True) if compression is FP16Compressor else (compression, False)


def factor_for(factor: float, tensor: torch.Tensor) -> float:
    """Horovod's results are those of multiplying in the tensor's own precision."""
    factor = float(factor)
    if factor == 1 or tensor.dtype not in SCALED_AS_FLOAT32 or not 1e-37 < math.fabs(factor) < 1e38:
        return factor
    return float(struct.unpack("f", struct.pack("f", factor))[0])


class Pending:
    """One of Horovod's operations, which can be several of libhvd's."""

    def __init__(self, what: str, name: str | None, process_set: ProcessSet, blocking: bool = False) -> None:
        """With `blocking`, wait() is called at once."""
        self._what, self._name, self._blocking = what, name, blocking
        self._process_set = process_set
        self._began = monotonic_ns()
        self.handles: list[libhvd.Handle] = []
        self._tensors: list[torch.Tensor] = []
        self._new_rows: list[NewRows] = []
        self.result: Callable[[], Any] = lambda: None

    def __enter__(self) -> Pending:
        """An error within, where the operation is started, names it."""
        _job.current()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, TypeError | ValueError):
            label = f"an unnamed {self._what}" if self._name is None else f"{self._what} {self._name!r}"
            text = f"{label} on rank {_job.rank()}: {str(error).removeprefix(f'{label}: ')}"
            raise (TypeError if isinstance(error, TypeError) else UsageError)(text) from None

    @property
    def ranks(self) -> libhvd.Communicator:
        return _job.communicator_of(self._process_set)

    def submit(
        self,
        kind: libhvd.Kind,
        inputs: list[Buffer],
        outputs: list[Buffer],
        keep: list[torch.Tensor],
        part: str = "",
        **options: Any,
    ) -> libhvd.Handle:
        if self._name is not None:
            if not isinstance(self._name, str):
                raise UsageError("its name must be a string")
            options["name"] = self._name + part
        wait = math.inf if self._blocking and not (keep and keep[0].is_cuda) else None
        try:
            handle = self.ranks.submit(kind, inputs, outputs, keep, wait, **options)
        except UsageError as error:
            # In Horovod, a name is free once its operation has ended. libhvd frees it once that has been seen.
            if "still pending" not in str(error):
                raise
            for pending in list(_by_handle.values()):
                pending.ready()
            try:
                handle = self.ranks.submit(kind, inputs, outputs, keep, wait, **options)
            except UsageError:
                raise UsageError(NAME_IN_USE) from None
        self.handles.append(handle)
        self._tensors += keep
        return handle

    def ready(self) -> bool:
        return all([handle.ready() for handle in self.handles])

    def wait(self) -> Any:
        began = self._began if self._blocking else monotonic_ns()
        errors = []
        on_gpu = [tensor for tensor in self._tensors if tensor.is_cuda]
        stream = torch.cuda.current_stream(on_gpu[0].device) if on_gpu and not _waits.are_measured else None
        try:
            for handle in self.handles:
                try:
                    if stream is None:
                        handle.wait()
                    else:
                        handle.wait_in_stream(stream.cuda_stream)
                except RuntimeError as error:
                    if not handle.ready():
                        raise
                    errors.append(error)
        except BaseException:
            if self._blocking:
                self.detach()
            raise
        finally:
            _waits.note(began)
        if stream is not None:
            keep_for(stream, on_gpu + [rows.tensor for rows in self._new_rows])
        if errors:
            raise errors[0]
        return self.result()

    def detach(self) -> None:
        for handle in self.handles:
            handle.detach()

    def _options(self, reduction: Reduction, tensor: torch.Tensor) -> dict[str, Any]:
        if reduction.op not in OPS:
            raise UsageError(f"its op must be hvd.Average, Sum, Adasum, Min, Max or Product, not {reduction.op!r}")
        if reduction.op == Adasum and (
            self._process_set is not _job.global_process_set or self.ranks.size.bit_count() > 1
        ):
            raise NotImplementedError("Adasum needs the global process set, and a power of two of ranks")
        return {
            "op": OPS[reduction.op],
            "prescale": factor_for(reduction.prescale, tensor),
            "postscale": factor_for(reduction.postscale, tensor),
            "compression": libhvd.Compression.fp16 if reduction.in_fp16 else libhvd.Compression.none,
        }

    def allreduce(self, tensors: Sequence[torch.Tensor], reduction: Reduction, in_place: bool) -> None:
        if not tensors:
            raise UsageError("it needs at least one tensor")
        inputs = [dense(tensor) for tensor in tensors]
        # Where the dtypes are mixed, the factors keep their precision.
        options = self._options(reduction, min(inputs, key=lambda one: one.dtype in SCALED_AS_FLOAT32))
        outputs = (
            inputs if in_place else [torch.empty_like(one, memory_format=torch.contiguous_format) for one in inputs]
        )
        buffers = [
            [buffer_of(one, one.shape, options["op"]) for one in side] for side in (inputs, () if in_place else outputs)
        ]
        self.submit(Kind.allreduce, buffers[0], buffers[1], inputs if in_place else inputs + outputs, **options)
        self.result = lambda: written_back(outputs, tensors) if in_place else outputs

    def sparse_allreduce(self, tensor: torch.Tensor, op: int) -> None:
        if op not in (Average, Sum):
            raise UsageError("a sparse tensor's op must be hvd.Average or hvd.Sum")
        indices, values = sparse_parts(tensor)
        parts = (
            self._with_new_rows(Kind.allgather, indices, ".indices"),
            self._with_new_rows(Kind.allgather, values, ".values"),
        )
        divisor, shape = self.ranks.size if op == Average else 1, tensor.shape
        self.result = lambda: [sparse_sum(parts[0].tensor, parts[1].tensor, shape, divisor)]

    def broadcast(self, tensor: torch.Tensor, root_rank: int, in_place: bool) -> None:
        members, own = _job.current().ranks_in(self._process_set), dense(tensor)
        if self._process_set is not _job.global_process_set and root_rank not in members:
            raise UsageError(f"the root is {root_rank!r}, but the ranks of its process set are {members}")
        root = operator.index(root_rank) if self._process_set is _job.global_process_set else members.index(root_rank)
        output = own if in_place else torch.empty_like(own, memory_format=torch.contiguous_format)
        self.submit(
            Kind.broadcast, [buffer_of(own, own.shape)], [buffer_of(output, own.shape)], [own, output], rank=root
        )
        self.result = lambda: written_back([output], [tensor]) if in_place else [output]

    def _with_new_rows(self, kind: libhvd.Kind, tensor: torch.Tensor, part: str, **options: Any) -> NewRows:
        own = dense(tensor)
        if own.dim() == 0:
            raise UsageError("it needs a tensor with at least one dimension, not a scalar")
        result = NewRows(own)
        self._new_rows.append(result)
        self.submit(
            kind, [buffer_of(own, own.shape, options.get("op"))], [], [own], part=part, allocate=result, **options
        )
        return result

    def gather_or_scatter(self, tensors: Sequence[torch.Tensor], reduction: Reduction | None, is_group: bool) -> None:
        """An allgather, or with a reduction a reducescatter."""
        if not tensors:
            raise UsageError("it needs at least one tensor")
        self._blocking &= len(tensors) == 1
        kind, results = Kind.reducescatter if reduction else Kind.allgather, []
        for index, tensor in enumerate([dense(tensor) for tensor in tensors]):
            options = self._options(reduction, tensor) if reduction else {}
            results.append(self._with_new_rows(kind, tensor, f".{index}" if is_group else "", **options))
        self.result = lambda: [result.tensor for result in results]

    def alltoall(self, tensor: torch.Tensor, splits: torch.Tensor | Iterable[int] | None) -> None:
        try:
            given = splits.tolist() if isinstance(splits, torch.Tensor) else () if splits is None else splits
            rows = [operator.index(split) for split in given]
        except TypeError:
            raise UsageError("its splits must be a list of integers, or such a tensor") from None
        if any(split < 0 for split in rows):
            raise UsageError(f"its splits cannot be negative: {rows}")
        result = self._with_new_rows(Kind.alltoall, tensor, "", splits=rows)
        handle, device = self.handles[0], splits.device if isinstance(splits, torch.Tensor) else "cpu"
        self.result = lambda: (result.tensor, torch.tensor(handle.splits, dtype=torch.int32, device=device))


def written_back(results: Sequence[torch.Tensor], tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    for result, tensor in zip(results, tensors, strict=True):
        copy_result(result, tensor)
    return list(tensors)


_by_handle: dict[int, Pending] = {}
_numbers = itertools.count(1)


def new_handle(pending: Pending, shape_result: Callable[[Any], Any]) -> int:
    result = pending.result
    pending.result = lambda: shape_result(result())
    handle = next(_numbers)
    _by_handle[handle] = pending
    return handle


def poll(handle: int) -> bool:
    """Whether synchronize() would return at once."""
    if handle not in _by_handle:
        raise ValueError(f"{handle!r} is not the handle of an operation, or it has been synchronized")
    return _by_handle[handle].ready()


def synchronize(handle: int) -> Any:
    """Waits for the operation, and returns its result. After an interrupted wait, it can be called again."""
    if (pending := _by_handle.get(handle)) is None:
        return None
    try:
        return pending.wait()
    finally:
        if pending.ready():
            _by_handle.pop(handle, None)


def give_up(handle: int) -> None:
    if pending := _by_handle.pop(handle, None):
        pending.detach()


@atexit.register
def give_up_all() -> None:
    for handle in list(_by_handle):
        give_up(handle)


_job.before_leaving.append(give_up_all)
