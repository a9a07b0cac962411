"""DistributedOptimizer."""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from . import _job
from ._asynchronous import start_allreduce
from ._differentiable import allreduce
from ._gradients import GradientReducer
from ._job import ProcessSet, global_process_set
from ._submit import Adasum, Average, Reduction, split_compression
from .compression import Compression

Closure = Callable[[], Any]
# At run time, the base is the class of the optimizer that is wrapped.
if TYPE_CHECKING:
    from torch.optim import Optimizer as Wrapped
else:
    Wrapped = object


def as_step(method: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch would otherwise wrap it as it has the base's, and run the step hooks twice."""
    method.hooked = True  # type: ignore[attr-defined]
    return method


def name_parameters(optimizer: torch.optim.Optimizer, named_parameters: Iterable[Any] | None) -> dict[Tensor, str]:
    if named_parameters is None:
        return {}
    pairs = list(named_parameters)
    if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        raise ValueError("named_parameters needs pairs of a name and a parameter, as model.named_parameters() gives")
    if repeated := [name for name, count in collections.Counter(name for name, _ in pairs).items() if count > 1]:
        raise ValueError(f"the names in named_parameters must be unique, but these are not: {', '.join(repeated)}")
    names = {parameter: name for name, parameter in pairs}
    if missing := [tuple(one.shape) for group in optimizer.param_groups for one in group["params"] if one not in names]:
        raise ValueError(f"named_parameters lacks the optimizer's parameters of the shapes {missing}")
    return names


class _Distributed(Wrapped):
    """What both kinds share."""

    _parameter_names: dict[Tensor, str]
    _wrapped: torch.optim.Optimizer
    backward_passes_per_step: int

    def _parameters(self) -> list[Tensor]:
        """It also names those that have been added."""
        for outer, group in enumerate(self.param_groups):
            for inner, parameter in enumerate(group["params"]):
                if parameter not in self._parameter_names:
                    self._parameter_names[parameter] = f"allreduce.noname.{outer}.{inner}"
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _local_step(self, closure: Closure | None, *args: Any, **kwargs: Any) -> Any:
        # A scheduler may have been made for the wrapped optimizer, and warns if that one takes no step.
        self._wrapped._opt_called = True
        return super().step(*args, **kwargs) if closure is None else super().step(closure, *args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super().load_state_dict(*args, **kwargs)
        self._wrapped.param_groups, self._wrapped.state = self.param_groups, self.state

    def set_backward_passes_per_step(self, passes: int) -> None:
        self.backward_passes_per_step = passes

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy is a plain optimizer."""
        return copy.copy, (self._wrapped,)


class _DistributedOptimizer(_Distributed):
    """Reduces the gradients before each step."""

    _reducer: GradientReducer
    _should_synchronize = True
    _was_synchronized_for_scaler = False

    @property
    def backward_passes_per_step(self) -> int:
        return self._reducer.passes_per_step

    @backward_passes_per_step.setter
    def backward_passes_per_step(self, passes: int) -> None:
        self._reducer.passes_per_step = passes

    @property
    def _step_supports_amp_scaling(self) -> bool:
        """GradScaler.step() asks this before it unscales the gradients, which must have been reduced by then."""
        if self._should_synchronize and self._reducer.has_begun:
            self.synchronize()
        self._was_synchronized_for_scaler = self._reducer.is_synchronized
        return bool(getattr(self._wrapped, "_step_supports_amp_scaling", False))

    def synchronize(self) -> None:
        """Waits for the reduced gradients, as for clipping them. Then call step() under skip_synchronize()."""
        self._reducer.synchronize(self._parameters())

    @contextlib.contextmanager
    def skip_synchronize(self) -> Iterator[None]:
        before, self._should_synchronize = self._should_synchronize, False
        try:
            yield
        finally:
            self._should_synchronize = before

    @as_step
    def step(self, closure: Closure | None = None, *args: Any, **kwargs: Any) -> Any:
        is_done = self._reducer.is_synchronized
        if closure is not None:
            closure = functools.partial(self._evaluate, closure)
        if self._should_synchronize and (closure is None or self._reducer.has_begun):
            if is_done and not self._was_synchronized_for_scaler:
                warnings.warn(
                    "optimizer.step() called without optimizer.skip_synchronize() after optimizer.synchronize(), "
                    "which costs a second reduction",
                    stacklevel=2,
                )
            # Only an average is the same when it is taken twice.
            if not is_done or (self._reducer.reduction.op == Average and not self._was_synchronized_for_scaler):
                self.synchronize()
        try:
            return self._local_step(closure, *args, **kwargs)
        finally:
            self._reducer.is_synchronized = self._was_synchronized_for_scaler = False

    def _evaluate(self, closure: Closure) -> Any:
        self._reducer.is_synchronized &= not self._should_synchronize
        loss = closure()
        if self._should_synchronize and not self._reducer.is_synchronized:
            self.synchronize()
        # Its search depends on the loss, and must take the same turns on all ranks.
        if isinstance(self, torch.optim.LBFGS) and self._reducer.process_set.included():
            reducer = self._reducer
            return allreduce(torch.as_tensor(loss).detach(), op=reducer.reduction.op, process_set=reducer.process_set)
        return loss

    def zero_grad(self, *args: Any, **kwargs: Any) -> None:
        if self._reducer.has_begun:
            raise AssertionError("optimizer.zero_grad() cannot come between backward() and step() or synchronize()")
        self._reducer.is_synchronized = self._was_synchronized_for_scaler = False
        super().zero_grad(*args, **kwargs)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        self._reducer.watch(self._parameters())

    def load_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._reducer.reset()
        super().load_state_dict(*args, **kwargs)


class _DistributedAdasumOptimizer(_Distributed):
    """Takes a step on this rank's own gradients, and combines the ranks' changes of the parameters."""

    _compression: Any

    def synchronize(self) -> None:
        """The gradients stay this rank's own."""

    def skip_synchronize(self) -> contextlib.AbstractContextManager[None]:
        raise AssertionError("with Adasum, a step cannot skip the synchronization")

    @as_step
    def step(self, closure: Closure | None = None, *args: Any, **kwargs: Any) -> Any:
        starts = {one: one.detach().clone() for one in self._parameters() if one.requires_grad}
        loss = self._local_step(closure, *args, **kwargs)
        compressor, in_fp16 = split_compression(self._compression)
        reduction, started = Reduction(Adasum, in_fp16=in_fp16), []
        with torch.no_grad():
            for parameter, start in starts.items():
                change, context = compressor.compress(parameter - start)
                name = self._parameter_names[parameter]
                started.append((start_allreduce([change], name, reduction, global_process_set, True, False), context))
            for (parameter, start), (pending, context) in zip(starts.items(), started, strict=True):
                parameter.copy_(start.add_(compressor.decompress(pending.wait()[0], context)))
        return loss


@functools.cache
def subclass_of(mixin: type, base: type) -> Any:
    return type(base.__name__, (mixin, base), {"__module__": __name__})


def groups_of(
    groups: int | list[list[Tensor]], parameters: list[Tensor], names: dict[Tensor, str]
) -> list[list[Tensor]]:
    if isinstance(groups, list):
        members = [parameter for group in groups for parameter in group]
        if not all(isinstance(one, Tensor) for one in members) or len(set(members)) < len(members):
            raise ValueError("groups needs lists of parameters, with none in two of them")
        return [sorted((one for one in group if one in names), key=names.__getitem__) for group in groups]
    if not isinstance(groups, int) or groups <= 0:
        raise ValueError(f"groups needs a number above 0, or lists of parameters, not {groups!r}")
    # The optimizer's order can differ between ranks, as where it comes from a set.
    trained = {one for one in parameters if one.requires_grad}
    ordered = [one for one in names if one in trained]
    return [ordered[part * len(ordered) // groups : (part + 1) * len(ordered) // groups] for part in range(groups)]


def keep_freed_gradients_in_heap() -> None:
    """glibc gives each step's freed gradients back to the kernel, and the next step faults them in again.

    It raises its thresholds for that to the largest block of up to 32 MiB that has been freed, unless the user has set
    them. Under DDP, the buckets do the same.
    """
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


def DistributedOptimizer(
    optimizer: torch.optim.Optimizer,
    named_parameters: Iterable[tuple[str, Tensor]] | None = None,
    compression: Any = Compression.none,
    backward_passes_per_step: int = 1,
    op: int = Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: int | list[list[Tensor]] | None = None,
    sparse_as_dense: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """An optimizer of the same class, with the same groups and state, whose step() uses all ranks' gradients.

    Each gradient's allreduce begins within the backward pass, the `backward_passes_per_step`th since the last step.
    """
    if gradient_predivide_factor != 1 and op != Average:
        raise ValueError("gradient_predivide_factor needs op=hvd.Average")
    if backward_passes_per_step < 1:
        raise ValueError("backward_passes_per_step must be 1 or more")
    if isinstance(optimizer, _Distributed):
        raise ValueError("this is a DistributedOptimizer already")
    if num_groups != 0:
        warnings.warn("`num_groups` is deprecated; use `groups`", DeprecationWarning, stacklevel=2)
        groups = num_groups if groups is None else groups
    names = name_parameters(optimizer, named_parameters)
    _job.current()
    if op == Adasum and process_set is not global_process_set:
        raise NotImplementedError("Adasum needs the global process set")

    base: type = type(optimizer)
    kind = subclass_of(_DistributedAdasumOptimizer if op == Adasum else _DistributedOptimizer, base)
    own = kind.__new__(kind)
    # A scheduler has put a step() there that calls the wrapped optimizer.
    vars(own).update({key: value for key, value in vars(optimizer).items() if key != "step"})
    own._wrapped, own._parameter_names, own._compression = optimizer, names, compression
    own.op, own.process_set = op, process_set
    own.gradient_predivide_factor, own.sparse_as_dense = gradient_predivide_factor, sparse_as_dense
    parameters = own._parameters()
    if any(parameter.is_cpu for parameter in parameters):
        keep_freed_gradients_in_heap()
    if op != Adasum:
        reduction = Reduction(op, 1 / gradient_predivide_factor, gradient_predivide_factor)
        own._reducer = GradientReducer(names, reduction, compression, sparse_as_dense, process_set)
        own._reducer.is_all_sparse = isinstance(optimizer, torch.optim.SparseAdam)
        optimized = set(parameters)
        for group in groups_of(groups, parameters, names) if groups is not None else ():
            own._reducer.group([one for one in group if one in optimized])
        own._reducer.watch(parameters)
    own.backward_passes_per_step = backward_passes_per_step
    return own
