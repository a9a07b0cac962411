"""Waiting for operations on GPU tensors, which is left to PyTorch's streams."""

from __future__ import annotations

import functools
from collections.abc import Iterable

import torch


@functools.cache
def allocation_stream(device: torch.device) -> torch.cuda.Stream:
    """It gets no work, so PyTorch's memory for it is free at once. Few others take streams of this priority."""
    return torch.cuda.Stream(device, priority=-1)


@functools.cache
def future_stream(device: torch.device) -> torch.cuda.Stream:
    """It waits for the operations whose futures are taken, which must not hold up the program's own stream."""
    return torch.cuda.Stream(device)


def keep_for(stream: torch.cuda.Stream, tensors: Iterable[torch.Tensor]) -> None:
    """Once the stream waits for an operation, its tensors can be dropped: the caching allocator then keeps their memory
    until the stream has got that far, whichever stream they were made in.
    """
    for tensor in tensors:
        if tensor.is_cuda and tensor.layout is torch.strided:
            tensor.record_stream(stream)
