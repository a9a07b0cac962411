"""Reduces each gradient as soon as the backward pass has it."""

from __future__ import annotations

import atexit
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .._errors import HorovodInternalError, UsageError
from . import _job
from ._asynchronous import start_allreduce
from ._job import ProcessSet
from ._submit import Pending, Reduction, split_compression
from ._tensors import copy_result


@dataclass(eq=False)
class Bucket:
    """Parameters whose gradients are reduced as one operation."""

    parameters: list[Tensor]
    complete: int = 0  # Of their gradients.
    pending: list[Pending] = field(default_factory=list)
    sent: list[tuple[Tensor, Tensor, int, Any]] = field(default_factory=list)  # With its gradient, version and context.


class GradientReducer:
    """Its parameters hold it weakly, so it stops when its optimizer is gone."""

    all: weakref.WeakSet[GradientReducer] = weakref.WeakSet()

    def __init__(
        self, names: dict[Tensor, str], reduction: Reduction, compression: Any, sparse_as_dense: bool, ranks: ProcessSet
    ) -> None:
        self.names, self.process_set, self.sparse_as_dense = names, ranks, sparse_as_dense
        self._compressor, in_fp16 = split_compression(compression)
        self.reduction = reduction._replace(in_fp16=in_fp16)
        self.passes_per_step = 1
        self.is_synchronized = False
        self.is_all_sparse = False  # Even the gradients that this rank has never had.
        self._buckets: dict[Tensor, Bucket] = {}
        self._passes: dict[Tensor, int] = {}
        self._was_sparse: set[Tensor] = set()
        self._hooks: dict[Tensor, Any] = {}
        weakref.finalize(self, lambda hooks: [hook.remove() for hook in hooks.values()], self._hooks)
        GradientReducer.all.add(self)

    @property
    def has_begun(self) -> bool:
        """Whether a backward pass has brought gradients since the last synchronize()."""
        return bool(self._passes)

    def group(self, parameters: Sequence[Tensor]) -> None:
        bucket = Bucket(list(parameters))
        self._buckets.update(dict.fromkeys(bucket.parameters, bucket))

    def watch(self, parameters: Iterable[Tensor]) -> None:
        """A frozen parameter is left for a later call."""
        on_gradient = weakref.WeakMethod(self._on_gradient)
        for parameter in parameters:
            if parameter.requires_grad and parameter not in self._hooks:
                self._buckets.setdefault(parameter, Bucket([parameter]))
                self._hooks[parameter] = parameter.register_post_accumulate_grad_hook(
                    lambda own: method(own) if (method := on_gradient()) else None
                )

    def _is_active(self) -> bool:
        # A set that does not have this rank leaves it to train alone.
        return _job.is_initialized() and self.process_set.included() is not False

    def _on_gradient(self, parameter: Tensor) -> None:
        if not self._is_active() or _job.size() == 1:
            return
        self.is_synchronized = False
        passes = self._passes[parameter] = self._passes.get(parameter, 0) + 1
        if passes > self.passes_per_step:
            raise AssertionError(
                f"the gradient of {self.names[parameter]!r} was computed more than backward_passes_per_step times "
                "before step(). Raise backward_passes_per_step to accumulate gradients"
            )
        if passes == self.passes_per_step:
            bucket = self._buckets[parameter]
            bucket.complete += 1
            if bucket.complete == sum([one.requires_grad for one in bucket.parameters]):
                self._start(bucket)

    def _gradient_of(self, parameter: Tensor) -> Tensor:
        if parameter.grad is None:
            zeros = torch.zeros_like(parameter)
            parameter.grad = zeros.to_sparse(1) if self.is_all_sparse or parameter in self._was_sparse else zeros
        if parameter.grad.is_sparse:
            self._was_sparse.add(parameter)
        return parameter.grad

    def _start(self, bucket: Bucket) -> None:
        together, sparse = [], []
        for parameter in bucket.parameters:
            if not parameter.requires_grad and parameter not in self._passes:
                continue
            gradient = self._gradient_of(parameter)
            if gradient.is_sparse and not self.sparse_as_dense:
                sparse.append((parameter, gradient))
                continue
            tensor, context = self._compressor.compress(gradient.to_dense() if gradient.is_sparse else gradient)
            together.append(tensor)
            bucket.sent.append((parameter, gradient, gradient._version, context))
        if together:
            name = self.names[bucket.sent[0][0]]
            bucket.pending.append(start_allreduce(together, name, self.reduction, self.process_set, True, False))
        for parameter, gradient in sparse:
            bucket.sent.append((parameter, gradient, gradient._version, None))
            name = self.names[parameter]
            bucket.pending.append(start_allreduce([gradient], name, self.reduction, self.process_set, False, False))

    def _finish(self, bucket: Bucket) -> None:
        results = [result for pending in bucket.pending for result in pending.wait()]
        for (parameter, gradient, version, context), reduced in zip(bucket.sent, results, strict=True):
            if parameter.grad is not gradient or gradient._version != version:
                raise UsageError(
                    f"the gradient of {self.names[parameter]!r} was changed on rank {_job.rank()} while it was being "
                    "reduced. Call optimizer.synchronize() before clipping or unscaling gradients"
                )
            result = reduced if reduced.is_sparse else self._compressor.decompress(reduced, context)
            if gradient.is_sparse:
                parameter.grad = result if result.is_sparse else result.to_sparse(gradient.sparse_dim())
            else:
                copy_result(result, gradient)

    def synchronize(self, parameters: Sequence[Tensor]) -> None:
        """A parameter that this rank has not used gives zeros."""
        self.watch(parameters)
        buckets = dict.fromkeys(self._buckets[one] for one in parameters if one.requires_grad or one in self._passes)
        if self._is_active() and _job.size() > 1:
            for bucket in buckets:
                if not bucket.pending:
                    self._start(bucket)
            errors = []
            for bucket in buckets:
                try:
                    self._finish(bucket)
                except HorovodInternalError as error:
                    errors.append(error)
            self.reset()
            if errors:
                raise errors[0]
        self.is_synchronized = True

    def reset(self) -> None:
        """Gives up the reductions under way."""
        for bucket in self._buckets.values():
            for pending in bucket.pending:
                pending.detach()
            bucket.complete, bucket.pending, bucket.sent = 0, [], []
        self._passes.clear()
        self.is_synchronized = False

    def drop_gradients(self) -> None:
        if self.has_begun:
            self.reset()
        for parameter in self._hooks:
            parameter.grad = None


def give_up_all() -> None:
    for reducer in list(GradientReducer.all):
        reducer.reset()


_job.before_leaving.append(give_up_all)
atexit.register(give_up_all)
