"""Gives a restarted DDP model the buckets that it had.

After its first step, DDP regroups the gradients in the order in which they came. From three ranks on, the order of an
allreduce's additions depends on a value's place in its bucket. So the first step after a restart would round in another
way than it did in a run without the restart.
"""

from __future__ import annotations

import functools
import gc
from collections.abc import Iterable
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from .objects import unwrapped


class GradientOrder:
    """Of one model's first backward pass."""

    def __init__(self, model: DistributedDataParallel) -> None:
        self._model = model
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._seen: dict[int, None] = {}
        self._hooks = [
            parameter.register_post_accumulate_grad_hook(functools.partial(self._note, index))
            for index, parameter in enumerate(self._parameters)
        ]

    def _note(self, index: int, parameter: torch.Tensor) -> None:
        self._seen[index] = None

    def save(self) -> list[int]:
        while self._seen and self._hooks:
            self._hooks.pop().remove()
        return list(self._seen)

    def replay(self, order: list[int]) -> None:
        """On every rank: a backward pass of zeros. Autograd runs the latest node first."""
        if sorted(order) != list(range(len(self._parameters))):
            return
        gradients = [parameter.grad for parameter in self._parameters]
        for parameter in self._parameters:
            parameter.grad = None
        with torch.enable_grad():
            views = [self._parameters[index].view_as(self._parameters[index]) for index in reversed(order)]
        self._model.reducer.prepare_for_backward([])
        torch.autograd.backward(views, [view.new_zeros(()).expand_as(view) for view in views])
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient


def can_replay(model: DistributedDataParallel) -> bool:
    """DDP does not regroup with unused parameters, and expects more than dense gradients in the other cases."""
    is_sparse = any(getattr(module, "sparse", False) is True for module in model.modules())
    is_special = model.static_graph or model.parameters_to_ignore or model._comm_hooks or is_sparse
    return not (model.find_unused_parameters or is_special) and model.process_group.size() > 2


def gradient_orders(values: Iterable[Any]) -> list[GradientOrder]:
    """Many scripts pass the model within DDP's wrapper, and nothing but the garbage collector leads back to that."""
    if not torch.distributed.is_initialized() or torch.distributed.get_world_size() <= 2:
        return []
    modules = (module for value in values if isinstance(value, torch.nn.Module) for module in value.modules())
    places = {id(module): place for place, module in enumerate(modules)}
    models = [one for one in gc.get_objects() if issubclass(type(one), DistributedDataParallel)]
    tracked = {places[id(inner)]: one for one in models if id(inner := unwrapped(one)) in places}
    return [GradientOrder(model) for _, model in sorted(tracked.items()) if can_replay(model)]
