"""What the helpers of Horovod's test suite import."""

import threading
from collections.abc import Callable


def in_thread(
    target: Callable[..., object], args: tuple[object, ...] = (), name: str | None = None, daemon: bool = True
) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, name=name, daemon=daemon)
    thread.start()
    return thread
