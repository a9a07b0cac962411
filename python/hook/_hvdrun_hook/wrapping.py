"""Puts the hook's code around PyTorch's functions, out of torch.compile's sight."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from .safety import switch

Function = Callable[..., Any]


class Handler:
    """True while the hook is on. cloudpickle copies a wrapper with its class, and the copy then has False for this."""

    def __init__(self, function: Function) -> None:
        self.function = function

    def __bool__(self) -> bool:
        return switch.is_on

    def __reduce__(self) -> tuple[type[bool], tuple[()]]:
        return bool, ()


def arguments_by_name(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Without the defaults. A call that does not fit is left for the function itself to refuse."""
    return {**dict(zip(inspect.signature(function).parameters, args)), **kwargs}


def as_base_method(original: Function) -> Function:
    """pybind11 calls what it takes for a subclass's override, unless the caller has the method's name and its self."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return original(self, *args, **kwargs)

    method.__code__ = method.__code__.replace(co_name=original.__name__)
    return functools.wraps(original)(method)


class Wrappers:
    """Collects the replacements, so that none is made unless PyTorch has all that the hook needs."""

    def __init__(self, torch: Any) -> None:
        self._is_compiling = torch.compiler.is_dynamo_compiling
        self._planned: list[tuple[Any, str, Function]] = []

    def wrap(self, original: Function, function: Function) -> Function:
        """`function` gets the original and the arguments."""
        is_compiling, handler = self._is_compiling, Handler(function)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not handler:
                return original(*args, **kwargs)
            return handler.function(original, *args, **kwargs)

        return wrapper

    def around_virtual(self, owner: type, name: str, function: Function) -> None:
        """For a method of a C++ class that can have subclasses in Python."""
        self.replace(owner, name, self.wrap(as_base_method(getattr(owner, name)), function))

    def around(self, owner: Any, name: str, handler: Function, *aliases: Any) -> Function:
        """`aliases` are modules that may have imported the name."""
        original = getattr(owner, name)
        wrapper = self.wrap(original, handler)
        for place in (owner, *(alias for alias in aliases if getattr(alias, name, None) is original)):
            self.replace(place, name, wrapper)
        return wrapper

    def replace(self, owner: Any, name: str, function: Function) -> None:
        self._planned.append((owner, name, function))

    def install(self) -> None:
        for owner, name, function in self._planned:
            setattr(owner, name, function)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def hide_from_compiler() -> None:
    """Under torch.compile, a function that runs after a graph break is compiled in its turn, unless it is marked."""
    skip_code = sys.modules["torch._dynamo.eval_frame"].skip_code
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] != __package__:
            continue
        own = [value for value in vars(module).values() if getattr(value, "__module__", None) == name]
        for value in [*own, *(member for one in own if isinstance(one, type) for member in vars(one).values())]:
            function = getattr(value, "fget", None) or getattr(value, "__wrapped__", value)
            if isinstance(code := getattr(function, "__code__", None), CodeType):
                for part in nested_code(code):
                    skip_code(part)
