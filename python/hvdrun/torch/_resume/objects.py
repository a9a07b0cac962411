"""How each kind of tracked object is saved, checked against a commit, and loaded."""

from __future__ import annotations

import copy
import random
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parameter import is_lazy


class Saved(NamedTuple):
    """It is pickled as a plain tuple."""

    kind: str
    layout: Any  # What the state does not show of the object.
    state: Any


def leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(f"{path}.{key}", item)
    else:
        yield path, value


def is_instance_of(value: Any, module: str, name: str) -> bool:
    """Without importing it."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_generator(value: Any) -> bool:
    is_numpy = any(is_instance_of(value, "numpy.random", name) for name in ("Generator", "RandomState"))
    return is_numpy or isinstance(value, torch.Generator | random.Random)


def is_zero_optimizer(value: Any) -> bool:
    return is_instance_of(value, "torch.distributed.optim", "ZeroRedundancyOptimizer")


def is_learned(value: Any) -> bool:
    """An optimizer may hold it, so it cannot be replaced."""
    return isinstance(value, torch.Tensor) and value.requires_grad and value.is_leaf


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
    has_state = hasattr(value, "state_dict") and hasattr(value, "load_state_dict") and not isinstance(value, type)
    return type(value).__name__ if has_state or is_generator(value) else "value"


def layout_of(value: Any) -> Any:
    if isinstance(value, torch.optim.Optimizer):
        groups = value.param_groups
        return [[None if is_lazy(one) else tuple(one.shape) for one in group["params"]] for group in groups]
    return None


def state_of(value: Any) -> Any:
    if isinstance(value, torch.nn.Module):
        state = unwrapped(value).state_dict()
        return {key: one for key, one in state.items() if not is_lazy(one)} if has_lazy(state) else state
    if isinstance(value, torch.Generator):
        return value.get_state()
    if isinstance(value, random.Random):
        return value.getstate()
    if is_generator(value):
        return value.bit_generator.state if hasattr(value, "bit_generator") else value.get_state(legacy=False)
    if is_zero_optimizer(value):
        # Its own state_dict() needs all ranks' states gathered on one.
        value._sync_param_groups(value.param_groups, value.optim.param_groups)
        return value.optim.state_dict()
    return value if kind_of(value) == "value" else value.state_dict()


def has_lazy(state: Mapping[str, Any]) -> bool:
    return any(map(is_lazy, state.values()))


def load(value: Any, state: Any) -> None:
    if isinstance(value, torch.nn.Module):
        module = unwrapped(value)
        module.load_state_dict(state, **({"strict": False} if has_lazy(module.state_dict()) else {}))
    elif isinstance(value, random.Random):
        value.setstate(state)
    elif is_generator(value) and hasattr(value, "bit_generator"):
        value.bit_generator.state = state
    elif is_generator(value):
        value.set_state(state)
    elif is_zero_optimizer(value):
        value.optim.load_state_dict(state)
        value._sync_param_groups(value.optim.param_groups, value.param_groups)
    else:
        value.load_state_dict(state)


def save(value: Any) -> Saved:
    return Saved(kind_of(value), layout_of(value), state_of(value))


def describe(value: Any) -> str:
    return f"{list(value.shape)} of {value.dtype}" if isinstance(value, torch.Tensor) else "no tensor"


def buffer_keys(module: torch.nn.Module) -> set[str]:
    """As its state has them. A wrapper can make those differ from the buffers' names."""
    own = {id(buffer) for buffer in module.buffers()}
    return {key for key, one in unwrapped(module).state_dict(keep_vars=True).items() if id(one) in own}


def misfit(name: str, value: Any, saved: Saved) -> str | None:
    if saved.kind != kind_of(value):
        return f"{name} is a {kind_of(value)} here, and a {saved.kind} in the commit"
    layout = layout_of(value)
    if layout != saved.layout and not any(None in group for group in layout or ()):
        return f"{name} has other parameters here than in the commit"
    if saved.kind == "module":
        own, theirs, buffers = unwrapped(value).state_dict(), saved.state, buffer_keys(value)
        if odd := sorted(key for key in own.keys() ^ theirs.keys() if not is_lazy(own.get(key))):
            return f"{name}.{odd[0]} is {'not in the commit' if odd[0] in own else 'only in the commit'}"
        # A buffer can take its size from what it loads, as a quantization observer's does.
        pairs = [(f"{name}.{key}", own[key], theirs[key]) for key in theirs if key not in buffers]
    elif saved.kind == "value":
        theirs = dict(leaves(name, saved.state))
        pairs = [(path, one, theirs.get(path)) for path, one in leaves(name, value) if is_learned(one)]
    else:
        return None
    for path, mine, other in pairs:
        if not is_lazy(mine) and describe(mine) != describe(other):
            return f"{path} is {describe(mine)} here, and {describe(other)} in the commit"
    return None


def is_sure_to_load(value: Any, state: Any) -> bool:
    """Without a misfit()."""
    if isinstance(value, torch.nn.Module):
        own = state_of(value)
        return all(describe(own[key]) == describe(state[key]) for key in buffer_keys(value) & own.keys())
    return isinstance(value, torch.optim.Optimizer)


def with_learned_tensors(own: Any, saved: Any) -> Any:
    """The saved value, but with the program's learned tensors, which get the saved ones' values."""
    if is_learned(own):
        own.detach().copy_(saved.detach())
        return own
    if not any(is_learned(one) for _, one in leaves("", own)):
        return saved
    if isinstance(saved, dict):
        for key in own.keys() & saved.keys():
            saved[key] = with_learned_tensors(own[key], saved[key])
        return saved
    return type(saved)([*map(with_learned_tensors, own, saved), *saved[len(own) :]])


def load_all(values: dict[str, Any], commit: Mapping[str, Saved]) -> None:
    """Of a commit without a misfit(). Objects that only their own loading can check come first, and are put back."""
    objects = {name: value for name, value in values.items() if kind_of(value) != "value"}
    sure = [name for name, value in objects.items() if is_sure_to_load(value, commit[name].state)]
    before: list[tuple[Any, Any]] = []
    for name, value in objects.items():
        if name in sure:
            continue
        before.append((value, copy.deepcopy(state_of(value))))
        try:
            load(value, commit[name].state)
        except Exception as error:
            for changed, state in before:
                load(changed, state)
            raise ValueError(f"{name} cannot load its state: {error!r}") from error
    # A lazy model must have its parameters before its optimizer can load.
    for name in sorted(sure, key=lambda name: commit[name].kind != "module"):
        load(objects[name], commit[name].state)
    for name in values.keys() - objects.keys():
        values[name] = with_learned_tensors(values[name], commit[name].state)
