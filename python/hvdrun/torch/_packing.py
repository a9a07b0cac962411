"""Objects as bytes, with their tensors' memory beside the pickle, so that it is copied only once."""

from __future__ import annotations

import ctypes
import io
import pickle
import struct
from typing import Any

import cloudpickle
import torch

from ._tensors import dense

ALIGNMENT = 64
HEADER = struct.Struct("<Q")


def bytes_tensor(content: bytes | bytearray) -> torch.Tensor:
    return (
        torch.frombuffer(bytearray(content), dtype=torch.uint8)
        if content
        else torch.empty(0, dtype=torch.uint8, device="cpu")
    )


def padding(size: int) -> bytes:
    return bytes(-size % ALIGNMENT)


class Packer(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.pieces: list[torch.Tensor] = []
        self._size = 0
        self._seen: dict[int, tuple[torch.Tensor, tuple[Any, ...]]] = {}

    def persistent_id(self, value: object) -> tuple[Any, ...] | None:
        if type(value) is not torch.Tensor or value.layout is not torch.strided or value.is_quantized:
            return None
        if value.requires_grad or not (value.is_cpu or value.is_cuda) or not value.numel():
            return None
        if id(value) not in self._seen:
            own = dense(value).cpu().as_strided([value.numel()], [1]).view(torch.uint8)
            self._seen[id(value)] = value, (self._size, value.dtype, tuple(value.shape), value.is_cuda)
            self.pieces += [own, bytes_tensor(padding(len(own)))]
            self._size += len(own) + len(self.pieces[-1])
        return self._seen[id(value)][1]


class Unpacker(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, memory: torch.Tensor) -> None:
        super().__init__(file)
        self._memory = memory
        self._tensors: dict[int, torch.Tensor] = {}

    def persistent_load(self, fields: tuple[Any, ...]) -> torch.Tensor:
        offset, dtype, shape, is_cuda = fields
        if offset not in self._tensors:
            values = self._memory[offset : offset + torch.Size(shape).numel() * dtype.itemsize].view(dtype).view(shape)
            # This rank's GPU can have another number than the packer's.
            self._tensors[offset] = values.cuda() if is_cuda else values.clone()
        return self._tensors[offset]


def pack(value: object) -> list[torch.Tensor]:
    """Tensors of bytes on the CPU, which share the memory of the value's tensors where they can."""
    packer = Packer(file := io.BytesIO())
    packer.dump(value)
    head = HEADER.pack(file.tell()) + file.getvalue()
    return [bytes_tensor(head + padding(len(head))), *packer.pieces]


def unpack(packed: torch.Tensor) -> Any:
    """Of the pieces, one after the other. The result shares no memory with them."""
    (size,) = HEADER.unpack(to_bytes(packed[: HEADER.size]))
    end = HEADER.size + size
    return Unpacker(io.BytesIO(to_bytes(packed[HEADER.size : end])), packed[end + len(padding(end)) :]).load()


def to_bytes(tensor: torch.Tensor) -> bytes:
    return ctypes.string_at(tensor.data_ptr(), len(tensor))
