"""Batch normalization over all ranks' samples."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.modules.batchnorm import _BatchNorm

from . import _job
from ._asynchronous import allreduce_
from ._differentiable import allgather
from ._submit import Sum


def other_dimensions(values: Tensor) -> list[int]:
    return [0, *range(2, values.dim())]


def by_channel(statistic: Tensor, values: Tensor) -> Tensor:
    return statistic.view(-1, *[1] * (values.dim() - 2))


def widened(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def statistics_of(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each channel's count, mean and variance. The ranks' batches can differ in size, or be empty."""
    wide = widened(values)
    own = wide.new_zeros(1, 3, wide.size(1), dtype=torch.float64)
    if wide.numel():
        own[0, 0] = wide.numel() // wide.size(1)
        own[0, 2], own[0, 1] = torch.var_mean(wide, other_dimensions(wide), correction=0)
    counts, means, variances = allgather(own, "sync_batch_norm.statistics").unbind(1)
    count = counts.sum(0)
    mean = (counts * means).sum(0) / count
    variance = (counts * (variances + (means - mean).square())).sum(0) / count
    return count, mean.to(wide.dtype), variance.to(wide.dtype)


class Normalize(torch.autograd.Function):
    """The statistics are those of all ranks' values, and depend on them."""

    @staticmethod
    def forward(context: Any, values: Tensor, count: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
        normalized = (values - by_channel(mean, values)) * by_channel(scale, values)
        context.save_for_backward(values, count, mean, scale)
        return normalized

    @staticmethod
    @once_differentiable  # type: ignore[misc]
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, count, mean, scale = context.saved_tensors
        normalized, dimensions = (
            (values - by_channel(mean, values)) * by_channel(scale, values),
            other_dimensions(values),
        )
        sums = torch.stack([gradient.sum(dimensions), (gradient * normalized).sum(dimensions)])
        shift, slope = allreduce_(sums, name="sync_batch_norm.gradients", op=Sum) / count.to(sums.dtype)
        result = (gradient - by_channel(shift, values) - normalized * by_channel(slope, values)) * by_channel(
            scale, values
        )
        return result.to(values.dtype), None, None, None


class SyncBatchNorm(_BatchNorm):
    """As torch.nn.BatchNorm1d, 2d or 3d on all ranks' samples together, on the CPU too."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise ValueError(f"SyncBatchNorm needs an input of 2 or more dimensions, not {input.dim()}")

    def forward(self, input: Tensor) -> Tensor:
        if (not self.training and self.track_running_stats) or _job.size() == 1:
            return super().forward(input)
        self._check_input_dim(input)
        with torch.no_grad():
            count, mean, variance = statistics_of(input)
            if self.training and self.track_running_stats:
                self.num_batches_tracked += 1
                weight = 1 / float(self.num_batches_tracked) if self.momentum is None else self.momentum
                unbiased = variance * count / (count - 1).clamp(min=1)
                self.running_mean.lerp_(mean.to(self.running_mean.dtype), weight)
                self.running_var.lerp_(unbiased.to(self.running_var.dtype), weight)
        result = Normalize.apply(input, count, mean, (variance + self.eps).rsqrt())
        if self.affine:
            result = result * by_channel(self.weight, input) + by_channel(self.bias, input)
        return result.to(input.dtype)
