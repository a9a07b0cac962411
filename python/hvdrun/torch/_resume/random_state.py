"""A rank's global random-number generators."""

from __future__ import annotations

import random
import struct
import sys
from typing import Any

import torch


def save() -> dict[str, Any]:
    version, words, next_gauss = random.getstate()
    state = {"python": (version, struct.pack(f"<{len(words)}I", *words), next_gauss), "torch": torch.get_rng_state()}
    # NumPy imports this only when it is first used.
    if numpy_random := sys.modules.get("numpy.random"):
        state["numpy"] = numpy_random.get_state(legacy=False)
    if torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state()
    return state


def load(state: dict[str, Any]) -> None:
    version, words, next_gauss = state["python"]
    random.setstate((version, struct.unpack(f"<{len(words) // 4}I", words), next_gauss))
    torch.set_rng_state(state["torch"])
    if "numpy" in state:
        import numpy

        numpy.random.set_state(state["numpy"])
    if "cuda" in state and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"])
