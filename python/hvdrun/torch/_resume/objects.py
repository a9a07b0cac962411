"""How each kind of tracked object is saved, checked against a commit, and loaded."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch.nn.parallel import DistributedDataParallel


class Saved(NamedTuple):
    """It is pickled as a plain tuple."""

    kind: str
    layout: Any  # What the state does not show of the object.
    state: Any


def unwrapped(value: Any) -> Any:
    """So that the keys are those of the plain model."""
    while isinstance(value, torch.nn.Module):
        inner = value.module if isinstance(value, DistributedDataParallel) else value._modules.get("_orig_mod")
        if inner is None:
            break
        value = inner
    return value


def kind_of(value: Any) -> str:
    if isinstance(value, torch.nn.Module):
        return "module"
    if isinstance(value, torch.nn.Parameter):
        return "parameter"
    has_state = hasattr(value, "state_dict") and hasattr(value, "load_state_dict") and not isinstance(value, type)
    return type(value).__name__ if has_state or isinstance(value, torch.Generator) else "value"


def layout_of(value: Any) -> Any:
    if isinstance(value, torch.optim.Optimizer):
        return [[tuple(parameter.shape) for parameter in group["params"]] for group in value.param_groups]
    return None


def state_of(value: Any) -> Any:
    if isinstance(value, torch.Generator):
        return value.get_state()
    if isinstance(value, torch.nn.Parameter):
        return value.detach()
    return value if kind_of(value) == "value" else unwrapped(value).state_dict()


def save(value: Any) -> Saved:
    return Saved(kind_of(value), layout_of(value), state_of(value))


def describe(value: Any) -> str:
    return f"{list(value.shape)} of {value.dtype}" if isinstance(value, torch.Tensor) else "no tensor"


def misfit(name: str, value: Any, saved: Saved) -> str | None:
    if saved.kind != kind_of(value):
        return f"{name} is a {kind_of(value)} here, and a {saved.kind} in the commit"
    if saved.layout != layout_of(value):
        return f"{name} has other parameters here than in the commit"
    if saved.kind not in ("module", "parameter"):
        return None
    own, theirs = state_of(value), saved.state
    if saved.kind == "parameter":
        own, theirs = {"data": own}, {"data": theirs}
    if odd := sorted(own.keys() ^ theirs.keys()):
        return f"{name}.{odd[0]} is {'not in the commit' if odd[0] in own else 'only in the commit'}"
    for key, mine in own.items():
        if not torch.nn.parameter.is_lazy(mine) and describe(mine) != describe(theirs[key]):
            return f"{name}.{key} is {describe(mine)} here, and {describe(theirs[key])} in the commit"
    return None


def load(value: Any, state: Any) -> None:
    if isinstance(value, torch.Generator):
        value.set_state(state)
    elif isinstance(value, torch.nn.Parameter):
        value.detach().copy_(state)
    else:
        unwrapped(value).load_state_dict(state)


def load_all(values: dict[str, Any], commit: Mapping[str, Saved]) -> None:
    """Of a commit without a misfit(). Objects that only their own loading can check come first, and are put back."""
    is_checked = torch.nn.Module, torch.nn.Parameter, torch.optim.Optimizer
    objects = {name: value for name, value in values.items() if kind_of(value) != "value"}
    before: list[tuple[Any, Any]] = []
    for name, value in objects.items():
        if isinstance(value, is_checked):
            continue
        before.append((value, copy.deepcopy(state_of(value))))
        try:
            load(value, commit[name].state)
        except Exception as error:
            for changed, state in before:
                load(changed, state)
            raise ValueError(f"{name} cannot load its state: {error!r}") from error
    for name, value in objects.items():
        if isinstance(value, is_checked):
            load(value, commit[name].state)
    values.update({name: commit[name].state for name in values if name not in objects})
