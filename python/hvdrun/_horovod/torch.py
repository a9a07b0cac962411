"""Replaces itself with hvdrun.torch, so that no module is loaded twice."""

import sys

import hvdrun.torch

for _name, _module in list(sys.modules.items()):
    if f"{_name}.".startswith("hvdrun.torch."):
        sys.modules[__name__ + _name.removeprefix("hvdrun.torch")] = _module
sys.modules[f"{__name__}.mpi_ops"] = hvdrun.torch
