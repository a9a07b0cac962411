"""The classes that a commit may name if it can end up in a checkpoint, whose loading must run no code from the file."""

from __future__ import annotations

import functools
import importlib
import pickle
from typing import Any

import torch

SAFE_NAMES = {
    "builtins": "bool bytearray bytes complex dict float frozenset int list range set slice str tuple",
    "collections": "Counter OrderedDict defaultdict deque",
    "argparse": "Namespace",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "pathlib": "PosixPath PurePosixPath",
    "types": "SimpleNamespace",
    "torch": "Size device",
    "torch.nn.parameter": "Parameter",
}


@functools.cache
def safe_classes() -> dict[tuple[str, str], Any]:
    """Under their documented names, and under those that this Python pickles them by."""
    found = {
        (module, name): getattr(importlib.import_module(module), name)
        for module, names in SAFE_NAMES.items()
        for name in names.split()
    }
    return found | {(kind.__module__, kind.__qualname__): kind for kind in found.values()}


def find_safe(module: str, name: str) -> Any:
    """Also what the program trusts torch.load with."""
    if (module, name) in safe_classes():
        return safe_classes()[module, name]
    if module == "torch" and isinstance(dtype := vars(torch).get(name), torch.dtype):
        return dtype
    for entry in torch.serialization.get_safe_globals():
        kind = entry[0] if isinstance(entry, tuple) else entry
        if (kind.__module__, kind.__qualname__) == (module, name):
            return kind
    raise pickle.UnpicklingError(
        f"it needs {module}.{name}, and loading a checkpoint runs no code. Give it a state_dict() of tensors and plain "
        "values, or pass its class to torch.serialization.add_safe_globals()"
    )
