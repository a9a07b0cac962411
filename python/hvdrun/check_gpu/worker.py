"""A rank of the check. Its arguments are the part, and the kind of device."""

import os
import sys

import torch

from .. import torch as hvd
from . import collectives, faults, speed

PARTS = {
    "collectives": collectives.check,
    "stall": faults.stall,
    "elastic": faults.train_through_a_death,
    "speed": speed.measure,
}

part, kind = sys.argv[1:]
device = torch.device(kind, int(os.environ["HVD_GPU"])) if kind == "cuda" else torch.device(kind)
if kind == "cuda":
    torch.cuda.set_device(device)
hvd.init()
PARTS[part](device)
