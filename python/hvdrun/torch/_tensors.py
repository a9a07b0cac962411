"""Tensors as libhvd takes them: an address, a dtype, a shape and a stream."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from .._errors import UsageError
from .._native import libhvd
from ._streams import allocation_stream

Buffer = tuple[int, libhvd.DType, Sequence[int], "int | None"]

DTYPES = {getattr(torch, dtype.name): dtype for dtype in libhvd.DType if hasattr(torch, dtype.name)}
COMPLEX_PARTS = {dtype: DTYPES[dtype.to_real()] for dtype in (torch.complex32, torch.complex64, torch.complex128)}


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor itself if its memory holds its values in order, and else such a copy."""
    if not isinstance(tensor, torch.Tensor):
        raise UsageError(f"it needs a tensor, not {type(tensor).__name__}")
    if tensor.layout is not torch.strided or not (tensor.is_cpu or tensor.is_cuda):
        raise UsageError(f"it cannot take a tensor with the layout {tensor.layout} on the device {tensor.device}")
    if tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg():
        return tensor
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def buffer_of(tensor: torch.Tensor, shape: Sequence[int], op: libhvd.Op | None = None) -> Buffer:
    """Of a dense tensor. Without an op, its values are only moved, so they can be of any dtype."""
    stream = torch._C._cuda_getCurrentRawStream(tensor.get_device()) if tensor.is_cuda else None
    if (dtype := DTYPES.get(tensor.dtype)) is not None:
        return tensor.data_ptr(), dtype, shape, stream
    if tensor.is_complex() and op in (None, libhvd.Op.sum, libhvd.Op.average):
        return tensor.data_ptr(), COMPLEX_PARTS[tensor.dtype], (*shape, 2), stream
    if op is None and not tensor.is_quantized:
        return tensor.data_ptr(), libhvd.DType.uint8, (*shape, tensor.element_size()), stream
    raise UsageError(f"it cannot {f'take the {op.name} of' if op else 'take'} tensors of {tensor.dtype}")


def copy_result(result: torch.Tensor, to: torch.Tensor) -> None:
    """Out of autograd's sight, as libhvd's own writes are."""
    if result is not to:
        with torch.inference_mode(to.is_inference()), torch.no_grad():
            to.data.copy_(result.view(to.shape))


class NewRows:
    """Allocates a result whose number of rows is only learned on the way. Its rows are like those of `like`."""

    def __init__(self, like: torch.Tensor) -> None:
        self._like = like
        self._stream = torch.cuda.current_stream(like.device) if like.is_cuda else None
        self.tensor = like

    def __call__(self, shape: list[int]) -> int:
        like = self._like
        if self._stream is None:
            self.tensor = torch.empty(shape[0], *like.shape[1:], dtype=like.dtype, device="cpu")
            return int(self.tensor.data_ptr())
        # For the caller's stream, PyTorch would hand out memory that work in it still uses.
        idle = allocation_stream(like.device)
        with torch.cuda.stream(idle):
            self.tensor = like.new_empty(shape[0], *like.shape[1:])
        idle.synchronize()
        self.tensor.record_stream(self._stream)
        return int(self.tensor.data_ptr())


def sparse_parts(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The indices and the values of a COO tensor, each with a row for each entry."""
    if not isinstance(tensor, torch.Tensor) or not tensor.is_sparse:
        raise UsageError("it needs a sparse tensor in COO format")
    tensor = tensor.detach()
    return tensor._indices().t().contiguous(), tensor._values().contiguous()


def sparse_sum(indices: torch.Tensor, values: torch.Tensor, shape: torch.Size, divisor: int) -> torch.Tensor:
    """Of the parts of several tensors."""
    values = values if divisor == 1 else values / divisor
    return torch.sparse_coo_tensor(indices.t(), values, shape, check_invariants=True).coalesce()
