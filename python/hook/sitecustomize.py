"""What every Python worker runs at its start: offers its stack, waits for `import torch`, and runs the user's own
sitecustomize.

Any Python that a rank starts reads this file, so its syntax is that of Python 2.7, with the types in comments.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence  # noqa: F401
    from importlib.machinery import ModuleSpec  # noqa: F401
    from types import ModuleType  # noqa: F401


class ImportWatcher:
    """Finds the hook's package, and calls back once a module has been imported."""

    def __init__(self, archive):
        # type: (str) -> None
        self.archive = archive
        self.callbacks = {"torch": self.watch_pytorch}  # type: dict[str, Callable[[], None]]
        self.pid = os.getpid()

    def watch_pytorch(self):
        # type: () -> None
        try:
            hook = __import__("_hvdrun_hook")
        except (ImportError, OSError):
            # A process can outlive its job's files, and a Python can lack ctypes.
            return
        hook.start(self)

    def find_spec(self, name, path=None, target=None):
        # type: (str, Sequence[str] | None, ModuleType | None) -> ModuleSpec | None
        if os.getpid() != self.pid:
            return None
        if name == "_hvdrun_hook":
            from importlib.machinery import PathFinder

            return PathFinder.find_spec(name, [self.archive])
        callback = self.callbacks.pop(name, None)
        if callback is None:
            return None
        # A program may only be asking whether the module is there, so the callback stays.
        try:
            from importlib.util import find_spec

            spec = None if name in sys.modules else find_spec(name)
        finally:
            self.callbacks[name] = callback
        if spec is None or getattr(spec.loader, "name", None) != name:
            return spec
        loader = vars(spec.loader)
        execute = spec.loader.exec_module  # type: ignore[union-attr]

        def exec_module(module):
            # type: (ModuleType) -> None
            del loader["exec_module"]
            execute(module)
            self.callbacks.pop(name, lambda: None)()

        loader["exec_module"] = exec_module
        return spec


def offer_stack(archive):
    # type: (str) -> None
    """The other end of the agent's stack_by_signal.hpp."""
    signal, faulthandler = sys.modules["_signal"], __import__("faulthandler")
    del sys.modules["faulthandler"]
    path = archive + ".stack." + str(os.getpid())
    try:
        file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        os.unlink(path)
        signal.signal(signal.SIGRTMAX - 4, lambda *_: faulthandler.dump_traceback(file, False))
        signal.siginterrupt(signal.SIGRTMAX - 4, False)
        faulthandler.register(signal.SIGRTMAX - 3, file, False)
    except (OSError, RuntimeError, ValueError):
        pass


def main():
    # type: () -> None
    archive = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != archive]
    if sys.version_info >= (3, 9) and "--multiprocessing-fork" not in sys.argv:
        sys.meta_path.insert(0, ImportWatcher(archive))
        # An embedded Python may have been told to leave signals alone.
        if "_signal" in sys.modules:
            offer_stack(archive)
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    finally:
        # If there is no other, the site module ignores the ImportError, but the import system expects an entry.
        sys.modules.setdefault("sitecustomize", this)


main()
