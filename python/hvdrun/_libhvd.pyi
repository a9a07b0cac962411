"""The binding of libhvd, whose headers have the contracts. Every wait releases the GIL, and runs signal handlers."""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Protocol

class DType(Enum):
    int8 = 0
    uint8 = 1
    int16 = 2
    uint16 = 3
    int32 = 4
    uint32 = 5
    int64 = 6
    uint64 = 7
    bool = 8
    float16 = 9
    bfloat16 = 10
    float32 = 11
    float64 = 12

class Op(Enum):
    average = 0
    sum = 1
    min = 2
    max = 3
    product = 4
    adasum = 5

class Compression(Enum):
    none = 0
    fp16 = 1
    bf16 = 2

class Kind(Enum):
    allreduce = 0
    reduce = 1
    broadcast = 2
    allgather = 3
    gather = 4
    scatter = 5
    alltoall = 6
    reducescatter = 7
    barrier = 8
    send = 9
    recv = 10
    join = 11

class Handle:
    """Dropping a pending one detaches it."""

    def wait(self, timeout: float | None = None) -> bool: ...
    def wait_in_stream(self, stream: int, timeout: float | None = None) -> bool:
        """Leaves the transfer to that CUDA stream to wait for. The handle then counts as ready, and keeps no memory
        from its owner: that must not be reused ahead of the stream.
        """
    def ready(self) -> bool: ...
    def on_done(self, callback: Callable[[Exception | None], object], /) -> None: ...
    def detach(self) -> None:
        """If a transfer that has begun does not end within seconds, it aborts the session."""
    @property
    def splits(self) -> list[int]: ...
    @property
    def rank(self) -> int: ...

class Communicator:
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def local_rank(self) -> int: ...
    @property
    def local_size(self) -> int: ...
    @property
    def cross_rank(self) -> int: ...
    @property
    def cross_size(self) -> int: ...
    def submit(
        self,
        kind: Kind,
        inputs: Sequence[tuple[int, DType, Sequence[int], int | None]],
        outputs: Sequence[tuple[int, DType, Sequence[int], int | None]],
        keep: object,
        wait: float | None,
        op: Op = ...,
        name: str = "",
        prescale: float = 1.0,
        postscale: float = 1.0,
        compression: Compression = ...,
        rank: int = 0,
        tag: int = 0,
        splits: Sequence[int] = (),
        allocate: Callable[[list[int]], int] | None = None,
    ) -> Handle:
        """A buffer is an address, a dtype, a shape, and on a GPU a stream. `keep` owns their memory.

        With None for `wait`, the operation is held back for the cycle time, to be fused with others. Otherwise it
        starts at once, and the call waits for it up to that long, but no more than a moment. That is the fastest way.
        The handle is to be waited for all the same.
        """

class Session:
    """An exception from a signal handler in open_set(), shutdown(), a commit or a balancer aborts it."""

    @property
    def world(self) -> Communicator: ...
    @property
    def backend(self) -> str: ...
    @property
    def is_backend_thread_safe(self) -> bool: ...
    def open_set(self, ranks: Sequence[int], timeout: float | None = None) -> Communicator: ...
    def close_set(self, communicator: Communicator, /) -> None: ...
    def switch_timeline(self, path: str, mark_cycles: bool, /) -> None: ...
    def abort(self, reason: str, /) -> None: ...
    def shutdown(self) -> None: ...

class _Store(Protocol):
    def set(self, key: str, value: bytes, /) -> None: ...
    def get(self, key: str, /) -> bytes | None: ...

class Balancer:
    def __init__(self, session: Session, /) -> None: ...
    def next(self, batch_size: int, /) -> tuple[int, int]:
        """This rank's offset and count."""
    def report(self, seconds: float, count: int, /) -> None: ...
    def limit(self, max_count: int, /) -> None: ...
    @property
    def counts(self) -> list[int]: ...

class commits:
    """A state is pieces of host memory: addresses and sizes."""

    @staticmethod
    def begin(session: Session, state: Sequence[tuple[int, int]], /) -> None: ...
    @staticmethod
    def resume(session: Session, load: Callable[[bytearray], object], /) -> bool: ...
    @staticmethod
    def commit(session: Session, state: Sequence[tuple[int, int]], /) -> bool: ...
    @staticmethod
    def begin_with_parts(session: Session, /) -> tuple[int, list[int]] | None: ...
    @staticmethod
    def read_part(session: Session, part: int, load: Callable[[bytearray], object], /) -> None: ...
    @staticmethod
    def save_parts(session: Session, state: Sequence[tuple[int, int]], is_adopting: bool, /) -> bool: ...
    @staticmethod
    def has_checkpoints(session: Session, /) -> bool: ...
    @staticmethod
    def is_change_due(session: Session, /) -> bool: ...
    @staticmethod
    def restore(session: Session, load: Callable[[bytearray], object], /) -> None: ...
    @staticmethod
    def can_recover(session: Session, /) -> bool: ...
    @staticmethod
    def rejoin(session: Session, /) -> None: ...
    @staticmethod
    def finish(session: Session, /) -> None: ...
    @staticmethod
    def end(session: Session, /) -> None: ...

def join_launcher() -> Session: ...
def join_store(rank: int, size: int, store: _Store, timeout: float) -> Session: ...
def nccl_version() -> int: ...
def close_interpreter() -> None: ...
