"""Dynamic batch size."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sized
from time import monotonic_ns
from typing import NamedTuple, TypeVar

import torch

from .. import _waits
from .._errors import UsageError
from .._native import libhvd
from .._sessions import SharedSession
from . import _job
from ._groups import session_of_default_group

Batch = TypeVar("Batch")


class Share(NamedTuple):
    """This rank's samples are `count` of the batch, from `offset` on. `weight` is their part of it."""

    offset: int
    count: int  # type: ignore[assignment]
    weight: float


class Dealt(NamedTuple):
    """A batch that a loader has been given, and may not have yielded yet."""

    share: Share
    counts: list[int]
    sampler: BalancedBatchSampler


class BatchBalancer:
    """Splits each batch among the ranks by their speed, so that none waits for a slow one.

        loader = DataLoader(dataset, batch_sampler=balancer.batch_sampler(dataset, 256))
        for images, labels in balancer.steps(loader):
            balancer.weigh(criterion(model(images), labels)).backward()

    Every rank makes one, after hvd.init() or init_process_group(), and before an elastic run.
    """

    def __init__(self, max_share: int | None = None) -> None:
        """`max_share` is the most samples that this rank takes in a step, for the sake of its memory."""
        if max_share is not None and operator.index(max_share) < 1:
            raise ValueError("max_share must be 1 or more")
        if _job.is_initialized() and not _job.current().is_whole:
            raise UsageError("a BatchBalancer needs all ranks of the launcher, but hvd.init() was given a subset")
        if not _job.is_initialized() and torch.distributed.is_available() and torch.distributed.is_initialized():
            session = session_of_default_group().session
        else:
            session = (_job.current().shared if _job.is_initialized() else SharedSession.join_launcher()).session
        self._world, self._balancer = session.world, libhvd.Balancer(session)
        # A time without samples only turns off libhvd's own clock, which cannot see DDP's waits.
        self._balancer.report(0, 0)
        if max_share is not None:
            self._balancer.limit(max_share)
        self._dealt: deque[Dealt] | None = None  # That of the steps() whose loader is being read.
        self._counts: list[int] = []
        self._share: Share | None = None
        self._began: int | None = None
        self._reducing_ns = 0
        _waits.are_measured = True

    @property
    def counts(self) -> list[int]:
        """Every rank's share of the latest batch."""
        return self._counts

    def batch_sampler(
        self, dataset: Sized, batch_size: int, shuffle: bool = True, seed: int = 0, drop_last: bool = False
    ) -> BalancedBatchSampler:
        """For a DataLoader that steps() iterates over. `batch_size` is that of all ranks together."""
        return BalancedBatchSampler(self, len(dataset), batch_size, shuffle, seed, drop_last)

    def steps(self, loader: Iterable[Batch]) -> Iterator[Batch]:
        """The loader's batches. It times each step, and knows its share, however far the loader reads ahead."""
        dealt: deque[Dealt] = deque()
        outer_share, self._began = self._share, None
        sampler = getattr(loader, "batch_sampler", None)
        self._dealt = dealt
        try:
            for batch in loader:
                self._dealt = None
                if not dealt:
                    raise UsageError("steps() needs a DataLoader with this balancer's batch_sampler()")
                share, counts, sampler = dealt.popleft()
                sampler.batches_done += 1
                sampler._is_pass_open = True
                self._begin(share, counts)
                yield batch
                self._dealt = dealt
            if isinstance(sampler, BalancedBatchSampler):
                sampler.set_epoch(sampler.epoch + 1)
        finally:
            self._dealt, self._share, self._began = None, outer_share, None

    def next(self, batch_size: int) -> Share:
        """In place of the two above, for a program that cuts its batches itself. Every rank calls it, once a step."""
        self._report()
        share = self._split(batch_size)
        self._begin(share, self._balancer.counts)
        return share

    def weigh(self, loss: torch.Tensor) -> torch.Tensor:
        """Scales the mean loss of this rank's samples, so that the ranks' average gradient is the whole batch's."""
        if self._share is None:
            raise UsageError("weigh() belongs within a loop over steps(), or after next()")
        weighed = loss * (self._share.weight * self._world.size)
        if weighed.requires_grad:
            weighed.register_hook(lambda gradient: queue_callback(self._on_computed))
        return weighed

    def _split(self, batch_size: int) -> Share:
        if operator.index(batch_size) < 1:
            raise ValueError("a batch needs at least one sample")
        began = monotonic_ns()
        offset, count = self._balancer.next(batch_size)
        _waits.note(began)
        return Share(offset, count, count / batch_size)

    def _own_ns(self) -> int:
        """A clock that stands still while this rank waits for others."""
        return monotonic_ns() - _waits.total_ns - self._reducing_ns

    def _report(self) -> None:
        if self._share is not None and self._began is not None:
            self._balancer.report(max(self._own_ns() - self._began, 0) / 1e9, self._share.count)
        self._began = None

    def _begin(self, share: Share, counts: list[int]) -> None:
        self._report()
        self._share, self._counts, self._began = share, counts, self._own_ns()

    def _on_computed(self) -> None:
        """DDP waits for the gradients in a later callback of the backward pass, and one from here comes after that."""
        if torch.cuda.is_initialized():
            torch.cuda.current_stream().synchronize()
        computed = self._own_ns()

        def on_reduced() -> None:
            if torch.cuda.is_initialized():
                torch.cuda.current_stream().synchronize()
            self._reducing_ns += self._own_ns() - computed

        queue_callback(on_reduced)


queue_callback = torch.autograd.Variable._execution_engine.queue_callback


class BalancedBatchSampler(torch.utils.data.Sampler):
    """Each sample comes once an epoch, and the batches do not depend on the ranks. It can be part of a TorchState.

    A rank that gets nothing of a short last batch is given one sample, with a weight of zero.
    """

    def __init__(
        self, balancer: BatchBalancer, samples: int, batch_size: int, shuffle: bool, seed: int, drop_last: bool
    ) -> None:
        if operator.index(batch_size) < 1:
            raise ValueError("a batch needs at least one sample")
        self._balancer, self._samples, self._batch_size = balancer, samples, batch_size
        self._shuffle, self._seed = shuffle, seed
        self._batches = samples // batch_size if drop_last else -(-samples // batch_size)
        self.epoch = 0
        self.batches_done = 0  # Of this epoch.
        self._is_pass_open = False  # One has yielded batches of this epoch, and has not come to its end.

    def set_epoch(self, epoch: int) -> None:
        """Without it, each pass is the next epoch. After load_state_dict(), the loaded epoch keeps its position."""
        if epoch != self.epoch or self._is_pass_open:
            self.load_state_dict({"epoch": epoch, "batches_done": 0})

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self.epoch, "batches_done": self.batches_done}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self.epoch, self.batches_done = state["epoch"], state["batches_done"]
        self._is_pass_open = False

    def __len__(self) -> int:
        return self._batches

    def __iter__(self) -> Iterator[list[int]]:
        dealt = self._balancer._dealt
        if self._is_pass_open and dealt is not None:
            self.set_epoch(self.epoch + 1)
        generator = torch.Generator().manual_seed(self._seed + self.epoch)
        order = (
            torch.randperm(self._samples, generator=generator, device="cpu")
            if self._shuffle
            else torch.arange(self._samples)
        )
        for batch in order.split(self._batch_size)[self.batches_done : self._batches]:
            share = self._balancer._split(len(batch))
            if dealt is not None:
                dealt.append(Dealt(share, self._balancer._balancer.counts, self))
            yield (batch[share.offset : share.offset + share.count] if share.count else batch[:1]).tolist()
