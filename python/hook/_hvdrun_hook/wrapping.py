"""Puts the hook's code around PyTorch's functions, out of torch.compile's sight."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from .safety import switch

Function = Callable[..., Any]


class Wrappers:
    """Collects the replacements, so that none is made unless PyTorch has all that the hook needs."""

    def __init__(self, torch: Any) -> None:
        self._is_compiling = torch.compiler.is_dynamo_compiling
        self._planned: list[tuple[Any, str, Function]] = []

    def wrap(self, original: Function, handler: Function) -> Function:
        """`handler` gets the original and the arguments."""
        is_compiling = self._is_compiling

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not switch.is_on:
                return original(*args, **kwargs)
            return handler(original, *args, **kwargs)

        return wrapper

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
