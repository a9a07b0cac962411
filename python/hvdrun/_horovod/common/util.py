import contextlib
import os
from collections.abc import Iterator, Mapping

from hvdrun.torch import ccl_built, ddl_built, gloo_built, mpi_built, nccl_built

__all__ = ["ccl_built", "ddl_built", "env", "gloo_built", "mpi_built", "nccl_built", "num_rank_is_power_2"]


def _set(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextlib.contextmanager
def env(**kwargs: str | None) -> Iterator[None]:
    """Sets environment variables for a block. Those with None stay as they are."""
    changes = {name: value for name, value in kwargs.items() if value is not None}
    before = {name: os.environ.get(name) for name in changes}
    _set(changes)
    try:
        yield
    finally:
        _set(before)


def num_rank_is_power_2(num_rank: int) -> bool:
    return num_rank.bit_count() == 1
