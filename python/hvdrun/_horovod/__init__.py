"""The package `horovod`, where no real one is installed. It only gives Horovod's names to parts of hvdrun."""

from hvdrun import run

__all__ = ["run"]
__version__ = "0.28.1"
