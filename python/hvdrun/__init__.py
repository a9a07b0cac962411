"""hvdrun, a multi-host job launcher and worker runtime."""

from ._install import cmake_prefix_path
from ._marks import long_phase, section, step
from ._resume import load_checkpoint, resume
from ._run import run

__all__ = ["cmake_prefix_path", "load_checkpoint", "long_phase", "resume", "run", "section", "step"]
