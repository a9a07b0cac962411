"""Keeps the hook's own errors from the program: the first one turns the hook off."""

from __future__ import annotations

import functools
import signal
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from typing import ParamSpec

    Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Switch:
    """While it is off, as in a forked child, the hook's wrappers only call what they wrap."""

    def __init__(self) -> None:
        self.is_on = False
        self.on_error: Callable[[Exception], None] = lambda error: None


switch = Switch()


def is_from_signal_handler(error: Exception) -> bool:
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    functions = (getattr(handler, "func", handler) for handler in handlers if callable(handler))
    codes = {getattr(one, "__code__", None) or getattr(type(one).__call__, "__code__", None) for one in functions}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def contained(function: Callable[Arguments, Result]) -> Callable[Arguments, Result | None]:
    """For what the program's threads call. The result is None if the hook is off."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result | None:
        if not switch.is_on:
            return None
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            switch.is_on = False
            switch.on_error(error)
            return None

    return call
