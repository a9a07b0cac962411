"""A call as bytes for another Python, with the source of its code, so that tracebacks show a notebook's lines."""

from __future__ import annotations

import io
import linecache
import marshal
import os
import pickle
import sys
import types
import zlib
from collections.abc import Callable
from typing import Any

import cloudpickle


class SourcePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.sources: dict[str, list[str]] = {}

    def reducer_override(self, value: object) -> Any:
        # cloudpickle would drop the file's name.
        if not isinstance(value, types.CodeType):
            return super().reducer_override(value)
        self.sources[value.co_filename] = linecache.getlines(value.co_filename)
        return marshal.loads, (marshal.dumps(value),)


def pickle_call(call: Callable[[], object]) -> bytes:
    pickler = SourcePickler(file := io.BytesIO())
    pickler.dump(call)
    path = [os.path.abspath(entry) for entry in sys.path]
    return zlib.compress(pickle.dumps((sys.version_info[:2], path, pickler.sources, file.getvalue())), 1)


def unpickle_call(packed: bytes) -> Any:
    """It adds the caller's directories to sys.path."""
    version, path, sources, call = pickle.loads(zlib.decompress(packed))
    if version != sys.version_info[:2]:
        raise RuntimeError(f"the function is for Python {version[0]}.{version[1]}, but this is {sys.version}")
    sys.path += [entry for entry in path if entry not in sys.path]
    linecache.cache.update({name: (0, None, lines, name) for name, lines in sources.items()})
    return pickle.loads(call)
