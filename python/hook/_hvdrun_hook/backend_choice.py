"""--torch-backend hvd. Unlike the rest of the hook, it fails the program where it cannot do its work."""

from __future__ import annotations

import importlib
import sys
from typing import Any


def create_backend(options: Any, backend_options: object) -> Any:
    try:
        backend = importlib.import_module("hvdrun.torch._backend")
    except ModuleNotFoundError as error:
        raise RuntimeError(
            f"--torch-backend hvd needs the hvdrun package: {sys.executable} -m pip install hvdrun"
        ) from error
    return backend.create(options, backend_options, gpu_through_host=True)


def refuse(*args: object, **kwargs: object) -> None:
    raise RuntimeError(f"--torch-backend hvd needs PyTorch 2.16 or newer, not {sys.modules['torch'].__version__}")


def replace_gloo(torch: Any) -> None:
    """The name stays, for the scripts that ask for it."""
    distributed = torch.distributed
    if not distributed.is_available():
        return
    if torch.__version__ >= (2, 16):
        # Its type becomes CUSTOM. DDP would cast one of the type GLOO to Gloo's class.
        distributed.Backend.register_backend("gloo", create_backend, True, ["cpu", "cuda"])
    else:
        distributed.distributed_c10d._new_process_group_helper = refuse
