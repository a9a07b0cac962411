"""What an elastic run goes back to.

A state saves itself in the process, by Horovod's save(), restore() and sync(). Within a run, it is also packed into
libhvd's commit, which outlives the process. Where this module knows its parts, the commit is the only copy.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import torch

from ..._errors import HostsUpdatedInterrupt
from .. import _job
from ..functions import broadcast_object, broadcast_optimizer_state, broadcast_parameters
from ._commits import Commits
from .sampler import ElasticSampler


class State:
    """The base of a state of your own, with save(), restore() and sync(). It survives while one process does."""

    def __init__(
        self, bcast_object: Callable[[Any], Any] = broadcast_object, get_rank: Callable[[], int] = _job.rank
    ) -> None:
        self._bcast_object, self._rank = bcast_object, get_rank
        self._reset_callbacks: list[Callable[[], object]] = []
        self._commits: Commits | None = None  # Within a run.

    def register_reset_callbacks(self, callbacks: Iterable[Callable[[], object]]) -> None:
        """They are called on every rank after the ranks have changed, once the state has been loaded."""
        self._reset_callbacks.extend(callbacks)

    def on_reset(self) -> None:
        self.reset()
        for callback in self._reset_callbacks:
            callback()

    def commit(self) -> None:
        """Saves the state, on every rank. Planned changes of the ranks happen here, by a HostsUpdatedInterrupt."""
        if self._commits is None:
            self.save()
        elif self._commits.commit(self._pack()):
            raise HostsUpdatedInterrupt

    def check_host_updates(self) -> None:
        """On every rank: commits only if the ranks are to change."""
        if self._commits is not None and self._commits.is_change_due():
            self.commit()

    def save(self) -> None:
        raise NotImplementedError

    def restore(self) -> None:
        raise NotImplementedError

    def sync(self) -> None:
        """Makes the state rank 0's."""
        raise NotImplementedError

    def reset(self) -> None:
        """Called after the ranks have changed, before the callbacks."""

    def _has_hidden_parts(self) -> bool:
        """Whether only its own save(), restore() and sync() know some of it."""
        return True

    def _pack(self) -> Any:
        self.save()

    def _unpack(self, packed: Any) -> None:
        """Makes what _pack() has returned, on any rank, both the present state and the saved one."""

    def _keep_last(self, commits: Commits) -> None:
        """At the end of a run, so that restore() still works."""


class ObjectState(State):
    """The keyword arguments become attributes, which can be anything that cloudpickle takes."""

    def __init__(
        self,
        bcast_object: Callable[[Any], Any] = broadcast_object,
        get_rank: Callable[[], int] = _job.rank,
        **kwargs: Any,
    ) -> None:
        super().__init__(bcast_object, get_rank)
        if taken := [name for name in kwargs if hasattr(self, name)]:
            raise ValueError(f"a state cannot have an attribute named {taken[0]!r}")
        self._names = list(kwargs)
        self._saved: dict[str, Any] | None = copy.deepcopy(kwargs)  # None if it is in the last commit.
        vars(self).update(kwargs)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    def _values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._names}

    def save(self) -> None:
        self._saved = copy.deepcopy(self._values())

    def restore(self) -> None:
        if self._saved is None and self._commits is not None:
            self._unpack(self._commits.last())
        vars(self).update(copy.deepcopy(self._saved or {}))

    def sync(self) -> None:
        vars(self).update(self._bcast_object(self._values()))
        self._saved = copy.deepcopy(self._values())

    def _has_hidden_parts(self) -> bool:
        return any(getattr(type(self), name).__module__ != __name__ for name in ("save", "restore", "sync"))

    def _pack(self) -> Any:
        if self._has_hidden_parts():
            self.save()
        else:
            self._saved = None
        return {"values": self._values()}

    def _unpack(self, packed: Any) -> None:
        if sorted(packed["values"]) != sorted(self._names):
            raise ValueError(f"the commit has {sorted(packed['values'])}, but this state has {sorted(self._names)}")
        vars(self).update(packed["values"])
        if self._has_hidden_parts():
            self._saved = copy.deepcopy(packed["values"])
        else:
            self._saved = None

    def _keep_last(self, commits: Commits) -> None:
        if self._saved is None:
            self._saved = commits.last()["values"]


class StateHandler:
    """The base of a handler of your own. What save() keeps in its attributes goes into the commit."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def save(self) -> None:
        raise NotImplementedError

    def restore(self) -> None:
        raise NotImplementedError

    def sync(self) -> None:
        raise NotImplementedError

    def set_value(self, value: Any) -> None:
        self.value = value
        self.save()

    def _pack(self) -> Any:
        self.save()
        return {name: kept for name, kept in vars(self).items() if kept is not self.value}

    def _unpack(self, packed: Any) -> None:
        vars(self).update(packed)
        self.restore()

    def _keep(self, packed: Any) -> None:
        """Makes it the saved state, where _pack() has not."""


class StateDictHandler(StateHandler):
    """For anything with state_dict() and load_state_dict()."""

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self.save()

    def save(self) -> None:
        self._saved = copy.deepcopy(self.value.state_dict())

    def restore(self) -> None:
        # An optimizer would go on to change the tensors that it is given.
        if self._saved is not None:
            self.value.load_state_dict(copy.deepcopy(self._saved))

    def sync(self) -> None:
        self.value.load_state_dict(broadcast_object(self.value.state_dict()))

    def _is_extended(self) -> bool:
        return any(getattr(type(self), name).__module__ != __name__ for name in ("save", "restore"))

    def _pack(self) -> Any:
        if self._is_extended():
            return super()._pack()
        self._saved = None
        return self.value.state_dict()

    def _unpack(self, packed: Any) -> None:
        if self._is_extended():
            super()._unpack(packed)
        else:
            self.value.load_state_dict(packed)
            self._saved = None

    def _keep(self, packed: Any) -> None:
        if self._saved is None:
            self._saved = packed


class ModelStateHandler(StateDictHandler):
    def sync(self) -> None:
        values = self.value.state_dict()
        if all(isinstance(value, torch.Tensor) for value in values.values()):
            broadcast_parameters(values, root_rank=0)
        else:
            super().sync()


class OptimizerStateHandler(StateDictHandler):
    def sync(self) -> None:
        broadcast_optimizer_state(self.value, root_rank=0)


class SamplerStateHandler(StateDictHandler):
    pass


Registry = list[tuple[type, type[StateHandler]]]
_registry: Registry = [
    (torch.nn.Module, ModelStateHandler),
    (torch.optim.Optimizer, OptimizerStateHandler),
    (ElasticSampler, SamplerStateHandler),
]


def get_handler_registry() -> Registry:
    return _registry


def set_handler_registry(registry: Registry) -> None:
    """The first entry whose type a value has gives its handler."""
    global _registry
    _registry = registry


def handler_for(value: object) -> StateHandler | None:
    for kind, handler in _registry:
        if isinstance(value, kind):
            return handler(value)
    has_state = hasattr(value, "state_dict") and hasattr(value, "load_state_dict")
    return StateDictHandler(value) if has_state else None


class TorchState(ObjectState):
    """A model, an optimizer and other attributes. Those with a state_dict() are loaded in place."""

    def __init__(
        self, model: torch.nn.Module | None = None, optimizer: torch.optim.Optimizer | None = None, **kwargs: Any
    ) -> None:
        values = {"model": model, "optimizer": optimizer, **kwargs}
        self._handlers = {name: handler for name, value in values.items() if (handler := handler_for(value))}
        super().__init__(**{name: value for name, value in values.items() if name not in self._handlers})
        vars(self).update({name: values[name] for name in self._handlers})

    def __setattr__(self, name: str, value: Any) -> None:
        if handler := vars(self).get("_handlers", {}).get(name):
            handler.set_value(value)
        super().__setattr__(name, value)

    def save(self) -> None:
        for handler in self._handlers.values():
            handler.save()
        super().save()

    def restore(self) -> None:
        if self._saved is None and self._commits is not None:
            self._unpack(self._commits.last())
            return
        for handler in self._handlers.values():
            handler.restore()
        super().restore()

    def sync(self) -> None:
        for handler in self._handlers.values():
            handler.sync()
            handler.save()
        super().sync()

    def _pack(self) -> Any:
        handled = {name: handler._pack() for name, handler in self._handlers.items()}
        return {**super()._pack(), "handled": handled}

    def _unpack(self, packed: Any) -> None:
        if sorted(packed["handled"]) != sorted(self._handlers):
            raise ValueError(f"the commit has {sorted(packed['handled'])}, but this state has {sorted(self._handlers)}")
        super()._unpack(packed)
        for name, handler in self._handlers.items():
            handler._unpack(packed["handled"][name])
            if self._saved is not None:
                handler.save()

    def _keep_last(self, commits: Commits) -> None:
        if self._saved is None:
            packed = commits.last()
            self._saved = packed["values"]
            for name, handler in self._handlers.items():
                handler._keep(packed["handled"][name])
