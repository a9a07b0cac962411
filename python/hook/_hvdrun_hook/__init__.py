"""The hook in a Python worker: shows its steps, collectives and stack to the host's agent.

It runs on Python 3.9 and later, with the standard library alone. `marks` is what the hvdrun package calls.
"""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from . import worker
from .backend_choice import replace_gloo

if TYPE_CHECKING:
    from sitecustomize import ImportWatcher


def start(imports: ImportWatcher) -> None:
    """Once torch has been imported."""
    if os.environ.get("HVD_TORCH_BACKEND") == "hvd":
        replace_gloo(sys.modules["torch"])
    if own := worker.connect():
        own.watch_pytorch(sys.modules["torch"], imports.callbacks)
