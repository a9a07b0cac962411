"""What the ranks' parts share."""

import time

import torch
import torch.distributed as dist

from .. import torch as hvd

HAS_BACKEND = torch.__version__ >= (2, 16)
CYCLES_PER_SECOND = 1_500_000_000  # Roughly, on any GPU.


def say(text: str) -> None:
    if hvd.rank() == 0:
        print(text, flush=True)


def keep_busy(device: torch.device, seconds: float) -> None:
    """On a GPU only the current stream is, and this returns at once."""
    if device.type == "cuda":
        torch.cuda._sleep(int(seconds * CYCLES_PER_SECOND))
    else:
        time.sleep(seconds)


def finish_work(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def join_pytorch_group(device: torch.device) -> None:
    """The default group becomes PyTorch's own."""
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
