"""ElasticSampler."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Mapping, Sized

import torch

from .. import _job


class ElasticSampler(torch.utils.data.Sampler):
    """Deals out what is left of an epoch among the present ranks. Put it into the TorchState.

    All ranks get as many samples, so a few can come twice.
    """

    def __init__(self, dataset: Sized, shuffle: bool = True, seed: int = 0) -> None:
        self.dataset, self.shuffle, self.seed = dataset, shuffle, seed
        self.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        """Call it at the end of an epoch, for the next."""
        self.load_state_dict({"epoch": epoch, "processed_num": 0})

    def record_batch(self, batch_idx: int, batch_size: int) -> None:
        """Each rank has finished a batch of that size."""
        self.processed_num += batch_size * self.num_replicas

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self.epoch, "processed_num": self.processed_num}

    def load_state_dict(self, state_dict: Mapping[str, int]) -> None:
        self.epoch, self.processed_num = state_dict["epoch"], state_dict["processed_num"]
        self.reset()

    def reset(self) -> None:
        self.rank, self.num_replicas = _job.rank(), _job.size()
        order = list(range(len(self.dataset)))
        if self.shuffle:
            random.Random(self.seed + self.epoch).shuffle(order)
        self.remaining_indices = order[self.processed_num :]
        self.num_samples = -(-len(self.remaining_indices) // self.num_replicas)
        self.total_size = self.num_samples * self.num_replicas

    def __iter__(self) -> Iterator[int]:
        padded = itertools.cycle(self.remaining_indices)
        self.indices = list(itertools.islice(padded, self.rank, self.total_size, self.num_replicas))
        return iter(self.indices)

    def __len__(self) -> int:
        return self.num_samples
