"""Objects as numbered pieces: pickles, and beside them their tensors' memory, so that it is copied only once.

Pieces are stored as a table of their numbers and sizes, and then their bytes; docs/checkpoints.md has the format.
"""

from __future__ import annotations

import ctypes
import io
import pickle
import struct
import sys
import types
from collections.abc import Mapping
from typing import Any

import cloudpickle
import torch

from ._data_only import find_safe
from ._tensors import dense

HEAD, ENTRY = struct.Struct("<8sQ"), struct.Struct("<QQ")
ALIGNMENT = 64
MAGIC = b"hvd-py-1"
PLAIN_TYPES = frozenset({str, int, float, bool, bytes, tuple, list, dict, type(None), torch.dtype})
CODE_TYPES = (type, types.FunctionType, types.BuiltinFunctionType, types.MethodDescriptorType)

Pieces = Mapping[int, memoryview]


def bytes_tensor(content: bytes | bytearray | memoryview) -> torch.Tensor:
    return (
        torch.frombuffer(bytearray(content), dtype=torch.uint8)
        if content
        else torch.empty(0, dtype=torch.uint8, device="cpu")
    )


def memory_of(tensor: torch.Tensor) -> memoryview:
    """Of a dense tensor on the CPU, which must outlive it."""
    return memoryview((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())).cast("B")


class Packer(cloudpickle.Pickler):
    """Adds the memory of tensors and arrays to `pieces`, as dense tensors on the CPU."""

    def __init__(self, pieces: list[torch.Tensor], is_data_only: bool) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, protocol=4)
        self._pieces, self._is_data_only = pieces, is_data_only
        self._seen: dict[int, tuple[object, tuple[Any, ...] | None]] = {}

    def pack(self, value: object) -> torch.Tensor:
        """Once."""
        self.dump(value)
        return bytes_tensor(self._file.getbuffer())

    def persistent_id(self, value: object) -> tuple[Any, ...] | None:
        if type(value) in PLAIN_TYPES:
            return None
        seen = self._seen.get(id(value))
        if seen is None:
            seen = self._seen[id(value)] = value, self.fields_of(value)
        return seen[1]

    def fields_of(self, value: Any) -> tuple[Any, ...] | None:
        """The first says how to rebuild it."""
        if type(value) is torch.Tensor and value.is_sparse and self._is_data_only:
            return "sparse", value._indices(), value._values(), tuple(value.shape)
        if type(value) is torch.Tensor and value.layout is torch.strided and (value.is_cpu or value.is_cuda):
            return None if value.is_quantized or value.is_nested else self._add_tensor(value)
        numpy = sys.modules.get("numpy")
        if numpy and (type(value) is numpy.ndarray or isinstance(value, numpy.generic)):
            if value.dtype.kind not in "biufcmMSU" or not self._is_data_only:
                return None
            self._pieces.append(bytes_tensor(value.tobytes()))
            return "array", len(self._pieces) - 1, value.dtype.str, value.shape, isinstance(value, numpy.generic)
        return None

    def _add_tensor(self, value: torch.Tensor) -> tuple[Any, ...]:
        # An optimizer's fused kernels need their state in the order of its parameter.
        is_channels_last = not value.is_contiguous() and value.is_contiguous(memory_format=torch.channels_last)
        own = dense(value.permute(0, 2, 3, 1) if is_channels_last else value)
        self._pieces.append(own if own.is_cpu else own.detach().cpu())
        flags = value.is_cuda | value.requires_grad << 1 | is_channels_last << 2
        return "tensor", len(self._pieces) - 1, value.dtype, tuple(own.shape), flags

    def reducer_override(self, value: Any) -> Any:
        if not self._is_data_only:
            return super().reducer_override(value)
        if type(value) is torch.nn.Parameter:
            return torch.nn.Parameter, (value.data, value.requires_grad)
        if isinstance(value, CODE_TYPES):
            find_safe(getattr(value, "__module__", None) or "builtins", value.__qualname__)
        return NotImplemented


class Unpacker(pickle.Unpickler):
    """What it returns shares no memory with the pieces."""

    def __init__(self, pieces: Pieces, number: int, is_data_only: bool, uses_gpu: bool = True) -> None:
        super().__init__(io.BytesIO(pieces[number]))
        self._pieces, self._is_data_only, self._uses_gpu = pieces, is_data_only, uses_gpu
        self.rebuilt: dict[int, Any] = {}  # By piece.

    def find_class(self, module: str, name: str) -> Any:
        return find_safe(module, name) if self._is_data_only else super().find_class(module, name)

    def persistent_load(self, fields: tuple[Any, ...]) -> Any:
        kind, first, *rest = fields
        if kind == "sparse":
            return torch.sparse_coo_tensor(first, *rest, check_invariants=True)
        if first not in self.rebuilt:
            self.rebuilt[first] = {"tensor": self._tensor, "array": self._array}[kind](self._pieces[first], *rest)
        return self.rebuilt[first]

    def _tensor(self, piece: memoryview, dtype: torch.dtype, shape: tuple[int, ...], flags: int) -> torch.Tensor:
        if torch.Size(shape).numel() * dtype.itemsize != len(piece) or "qint" in str(dtype) or "quint" in str(dtype):
            raise pickle.UnpicklingError("a tensor's bytes do not fit its shape")
        values = torch.empty(shape, dtype=dtype, device="cpu")
        if piece:
            memory_of(values)[:] = piece
        # This rank's GPU can have another number than the packer's.
        values = values.cuda() if flags & 1 and self._uses_gpu else values
        return (values.permute(0, 3, 1, 2) if flags & 4 else values).requires_grad_(bool(flags & 2))

    def _array(self, piece: memoryview, dtype: str, shape: tuple[int, ...], is_scalar: bool) -> Any:
        import numpy

        # It refuses a dtype of Python objects.
        values = numpy.frombuffer(piece, dtype).reshape(shape).copy()
        return values[()] if is_scalar else values


def padding(size: int) -> int:
    return -size % ALIGNMENT


def split(stored: memoryview) -> dict[int, memoryview]:
    """Of a table and its pieces."""
    if stored[: len(MAGIC)] != MAGIC or len(stored) < HEAD.size:
        raise ValueError("the commit is not a Python program's")
    offset = HEAD.size + HEAD.unpack_from(stored)[1] * ENTRY.size
    pieces = {}
    for number, size in ENTRY.iter_unpack(stored[HEAD.size : offset]):
        offset += padding(offset)
        pieces[number] = stored[offset : offset + size]
        offset += size
    if offset + padding(offset) != len(stored):
        raise ValueError("the commit's pieces do not add up to its size")
    return pieces


def pack_pieces(value: object, is_data_only: bool) -> list[torch.Tensor]:
    """They share the memory of the value's tensors where they can."""
    pieces = [bytes_tensor(b"")]
    pieces[0] = Packer(pieces, is_data_only).pack(value)
    return pieces


def pack(value: object) -> torch.Tensor:
    """A table and its pieces, as one tensor of bytes."""
    pieces = pack_pieces(value, is_data_only=False)
    table = HEAD.pack(MAGIC, len(pieces)) + b"".join(ENTRY.pack(n, piece.nbytes) for n, piece in enumerate(pieces))
    blocks = [table, *(memory_of(piece) for piece in pieces if piece.nbytes)]
    packed = bytearray().join(part for block in blocks for part in (block, bytes(padding(len(block)))))
    return torch.frombuffer(packed, dtype=torch.uint8)


def unpack(packed: torch.Tensor) -> Any:
    return Unpacker(split(memory_of(packed)), 0, is_data_only=False).load()
