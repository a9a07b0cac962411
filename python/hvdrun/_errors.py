"""libhvd's exceptions, under Horovod's names where it has them."""


class HorovodInternalError(RuntimeError):
    """An operation has failed."""


class UsageError(HorovodInternalError, ValueError):
    """A wrong argument, or calls that differ between ranks. Horovod raises either base for these. The job can go on."""


class PeerLostError(HorovodInternalError):
    """Another rank has left, died or cannot be reached."""


class HostsUpdatedInterrupt(RuntimeError):
    """The job's ranks are to change. hvd.elastic.run catches it."""

    def __init__(self, skip_sync: bool = False) -> None:
        super().__init__(skip_sync)
        self.skip_sync = skip_sync
