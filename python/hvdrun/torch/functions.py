"""Broadcasts and gathers of parameters, an optimizer's state and other objects."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import torch

from .._errors import UsageError
from . import _job
from ._asynchronous import broadcast_, start_broadcast, start_by_rows
from ._job import ProcessSet, global_process_set
from ._packing import pack, unpack

Value = TypeVar("Value")


def broadcast_object(
    obj: Value, root_rank: int = 0, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Value:
    """The object of `root_rank`, which can be anything that cloudpickle takes."""
    is_root = _job.rank() == root_rank
    packed = pack(obj) if is_root else None
    size = torch.tensor(0 if packed is None else len(packed), device="cpu")
    broadcast_(size, root_rank, name and f"{name}.size", process_set)
    packed = torch.empty(int(size), dtype=torch.uint8, device="cpu") if packed is None else packed
    broadcast_(packed, root_rank, name, process_set)
    return obj if is_root else unpack(packed)


def allgather_object(obj: Value, name: str | None = None) -> list[Value]:
    """Every rank's object."""
    pending = start_by_rows([pack(obj)], name, None, global_process_set, is_group=False, blocking=True)
    (packed,) = pending.wait()
    return [unpack(part) for part in packed.split(pending.handles[0].splits)]


def broadcast_parameters(params: Mapping[str, torch.Tensor] | Iterable[Any], root_rank: int) -> None:
    """In place. It takes a state_dict(), named_parameters() or parameters()."""
    if isinstance(params, torch.Tensor | str) or not isinstance(params, Iterable):
        raise ValueError(f"broadcast_parameters needs a dict or a list of tensors, not {type(params).__name__}")
    named = (
        params.items()
        if isinstance(params, Mapping)
        else (one if isinstance(one, tuple) else (None, one) for one in params)
    )
    started = [
        start_broadcast(tensor, root_rank, name, global_process_set, in_place=True, blocking=False)
        for name, tensor in named
    ]
    errors = []
    for pending in started:
        try:
            pending.wait()
        except UsageError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def broadcast_optimizer_state(
    optimizer: torch.optim.Optimizer, root_rank: int, model: torch.nn.Module | None = None
) -> None:
    """Gives the optimizer the root's state and options. `model` tells which gradients are sparse."""
    if isinstance(optimizer, torch.optim.LBFGS):
        raise ValueError("the state of torch.optim.LBFGS cannot be broadcast")
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    if not optimizer.state:
        zero_missing_gradients(optimizer, parameters, model)
    options = [{key: value for key, value in group.items() if key != "params"} for group in optimizer.param_groups]
    shapes = [[tuple(parameter.shape) for parameter in group["params"]] for group in optimizer.param_groups]
    states = [optimizer.state.get(parameter) for parameter in parameters]
    options, roots_shapes, states = broadcast_object((options, shapes, states), root_rank, "hvd.optimizer_state")
    if roots_shapes != shapes:
        raise UsageError(f"broadcast_optimizer_state: rank {_job.rank()} has other parameters than rank {root_rank}")
    if _job.rank() == root_rank:
        return
    # load_state_dict() would cast the state to the parameters' dtypes, and replace the groups that schedulers hold.
    for group, own in zip(optimizer.param_groups, options, strict=True):
        group.update(own)
    optimizer.state.clear()
    for parameter, state in zip(parameters, states, strict=True):
        if state is not None:
            optimizer.state[parameter] = {key: placed_like(value, parameter) for key, value in state.items()}


def placed_like(value: Any, parameter: torch.Tensor) -> Any:
    """Fused optimizers need a state in its parameter's memory format."""
    if not isinstance(value, torch.Tensor) or value.is_sparse:
        return value
    if value.shape == parameter.shape and value.dim() > 0 and value.device.type == parameter.device.type:
        return torch.empty_like(parameter, dtype=value.dtype).copy_(value)
    return value.to(parameter.device) if value.is_cuda else value


def zero_missing_gradients(
    optimizer: torch.optim.Optimizer, parameters: list[torch.Tensor], model: torch.nn.Module | None
) -> None:
    """Horovod takes a step on zeros to make the state, and scripts rely on the gradients that this leaves."""
    sparse = {
        one
        for part in (model.modules() if model else ())
        if getattr(part, "sparse", False) is True
        for one in part.parameters()
    }
    for parameter in parameters:
        if parameter.requires_grad and parameter.grad is None:
            zeros = torch.zeros_like(parameter)
            is_sparse = parameter in sparse or isinstance(optimizer, torch.optim.SparseAdam)
            parameter.grad = zeros.to_sparse(1) if is_sparse else zeros
