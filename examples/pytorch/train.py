#!/usr/bin/env python3
"""Trains on Fashion-MNIST with DistributedDataParallel, as a script for torchrun would. It needs PyTorch 2.6 or newer.

    hvdrun -np 4 --max-restarts 3 --profile train.py [-m resnet]

It needs the hvdrun package only for the dynamic batch size. After a restart it goes on from its checkpoint, with any
number of ranks.
"""

from __future__ import annotations

import argparse
import gzip
import importlib.util
import os
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

# If it is first imported after init_process_group, as by an optimizer, this module keeps the group alive. A Gloo thread
# that then frees a tensor while Python exits aborts the process.
import torch.distributed.nn
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

CLASSES = 10
DEBUG_SAMPLES = {"train": 2048, "t10k": 512}
SLOWDOWN = 3
TORCHVISION_MODELS = {
    "resnet": "resnet101",
    "densenet": "densenet121",
    "googlenet": "googlenet",
    "regnet": "regnet_y_400mf",
}


def boolean(text: str) -> bool:
    if text.lower() not in ("yes", "true", "t", "y", "1", "no", "false", "f", "n", "0"):
        raise ValueError(text)
    return text.lower()[0] in "yt1"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)

    def add_switch(short: str, name: str, default: bool, meaning: str) -> None:
        spellings = dict.fromkeys([short, f"--{name}", f"--{name.replace('-', '_')}"])
        parser.add_argument(*spellings, type=boolean, nargs="?", const=True, default=default, help=meaning)

    has_package = importlib.util.find_spec("hvdrun") is not None
    parser.add_argument("-m", "--model", choices=["small", *TORCHVISION_MODELS], default="small")
    parser.add_argument("-b", "--batch-size", "--batch_size", type=int, default=256, help="of all ranks together")
    parser.add_argument("-lr", "--learning-rate", "--learning_rate", type=float, default=0.1, help="it falls to zero")
    parser.add_argument("-e", "--epochs", "--epoch-size", "--epoch_size", type=int, default=3)
    add_switch("-d", "debug", False, "use only 2,048 training and 512 test samples")
    add_switch("-dbs", "dynamic-batch-size", has_package, "split batches by speed; on where hvdrun can be imported")
    add_switch("-ft", "fault-tolerance", False, "slow random ranks to a third of their speed for 4 to 20 epochs")
    chance = "--fault-tolerance-chance", "--fault_tolerance_chance"
    parser.add_argument("-ftc", *chance, type=float, default=0.1, help="that one more rank slows down in an epoch")
    parser.add_argument("--seed", type=int, default=0, help="for those draws")
    parser.add_argument("--samples", type=int, help="use only so many, for training and for testing")
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument(
        "--checkpoint", type=Path, help="on a shared file system; by default MODEL.pt, which is removed at the end"
    )
    parser.add_argument("--checkpoint-steps", type=int, default=100)
    options = parser.parse_args()
    counts = options.batch_size, options.epochs, options.checkpoint_steps, options.samples
    if any(count is not None and count < 1 for count in counts):
        parser.error("sizes and counts must be 1 or more")
    if not 0 <= options.fault_tolerance_chance <= 1:
        parser.error("a chance must be from 0 to 1")
    return options


def read_samples(options: argparse.Namespace, part: str) -> TensorDataset:
    def read(name: str, header: int) -> torch.Tensor:
        content = gzip.decompress((options.data / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(content), dtype=torch.uint8, offset=header)

    images, labels = read("images-idx3", 16).view(-1, 1, 28, 28), read("labels-idx1", 8).long()
    count = options.samples or (DEBUG_SAMPLES[part] if options.debug else None)
    return TensorDataset(images[:count], labels[:count])


def make_model(name: str) -> nn.Module:
    if name == "small":
        return nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 128), nn.ReLU(), nn.Linear(128, CLASSES))
    import torchvision

    extras = {"aux_logits": False, "init_weights": True} if name == "googlenet" else {}
    network = getattr(torchvision.models, TORCHVISION_MODELS[name])(num_classes=CLASSES, **extras)
    # They expect three channels. At 64 x 64 their last stage still has several values to normalise for one sample.
    return nn.Sequential(nn.Conv2d(1, 3, 1), nn.Upsample(size=64), network)


def predict(model: nn.Module, images: torch.Tensor) -> torch.Tensor:
    return model(images.to(next(model.parameters()).device).float() / 255 - 0.3)


class Slowdown:
    """Makes a rank take longer for its gradients, as a busy or older machine would."""

    def __init__(self, model: nn.Module, options: argparse.Namespace) -> None:
        self._chance = options.fault_tolerance_chance if options.fault_tolerance else 0
        self._seed, self._began, self._is_slow = options.seed, 0.0, False
        # Its gradient comes last.
        next(model.parameters()).register_hook(self._delay)

    def set_epoch(self, epoch: int) -> None:
        """One rank always stays fast. All ranks make the same draws."""
        draws, slow_until = random.Random(self._seed), [0] * dist.get_world_size()
        for past in range(epoch + 1):
            fast = [rank for rank, end in enumerate(slow_until) if end <= past]
            if draws.random() < self._chance and len(fast) > 1:
                slow_until[draws.choice(fast)] = past + draws.randint(4, 20)
        self._is_slow = slow_until[dist.get_rank()] > epoch

    def begin_step(self) -> None:
        self._began = time.monotonic()

    def _delay(self, gradient: torch.Tensor) -> None:
        if self._is_slow:
            gradient.cpu()  # Waits for a GPU.
            time.sleep((SLOWDOWN - 1) * (time.monotonic() - self._began))


# For an epoch, from a batch of it on: this rank's images and labels, and what weighs their mean loss.
Shares = Callable[[int, int], Iterator[tuple[torch.Tensor, torch.Tensor, Callable[[torch.Tensor], torch.Tensor]]]]


def equal_shares(samples: TensorDataset, batch_size: int) -> Shares:
    rank, size = dist.get_rank(), dist.get_world_size()
    # Shares can differ by a sample, and the ranks' gradients are averaged.
    weight = len(range(rank, batch_size, size)) * size / batch_size

    def shares(epoch: int, first: int) -> Iterator[Any]:
        order = torch.randperm(len(samples), generator=torch.Generator().manual_seed(epoch))
        own = [batch[rank::size] for batch in order.split(batch_size)[first : len(samples) // batch_size]]
        for images, labels in DataLoader(samples, sampler=own, batch_size=None):
            yield images, labels, lambda loss: loss * weight

    return shares


def balanced_shares(samples: TensorDataset, batch_size: int) -> Shares:
    """Of the same batches."""
    from hvdrun.torch import BatchBalancer

    balancer = BatchBalancer()
    sampler = balancer.batch_sampler(samples, batch_size, drop_last=True)

    def shares(epoch: int, first: int) -> Iterator[Any]:
        sampler.load_state_dict({"epoch": epoch, "batches_done": first})
        for images, labels in balancer.steps(DataLoader(samples, batch_sampler=sampler)):
            yield images, labels, balancer.weigh

    return shares


def save(state: dict[str, object], checkpoint: Path) -> None:
    draft = checkpoint.with_name(checkpoint.name + ".part")
    torch.save(state, draft)
    draft.replace(checkpoint)


def gradient_group(device: torch.device) -> dist.ProcessGroup | None:
    """NCCL refuses ranks that share a GPU, as under --gpus 0,0,0,1. Those stay with the default group, on Gloo."""
    if device.type == "cpu":
        return None
    places = [None] * dist.get_world_size()
    dist.all_gather_object(places, (os.uname().nodename, device.index))
    is_shared = len(set(places)) < len(places)
    return None if is_shared else dist.new_group(backend=dist.get_default_backend_for_device(device))


def train(model: nn.Module, samples: TensorDataset, options: argparse.Namespace, checkpoint: Path) -> None:
    rank, size = dist.get_rank(), dist.get_world_size()
    optimizer = torch.optim.SGD(model.parameters(), lr=options.learning_rate, momentum=0.9)
    first_step = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu")
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        first_step = saved["step"]
    steps_seen = [None] * size
    dist.all_gather_object(steps_seen, first_step)
    if len(set(steps_seen)) > 1:
        raise RuntimeError(f"the ranks see different checkpoints at {checkpoint}; put it on a shared file system")
    if rank == 0:
        print(f"{'resuming at' if first_step else 'starting at'} step {first_step} with {size} ranks")

    if not size <= options.batch_size <= len(samples):
        raise ValueError("a batch needs a sample for each rank, and cannot be larger than the data")
    parallel = nn.parallel.DistributedDataParallel(model, process_group=gradient_group(next(model.parameters()).device))
    shares = (balanced_shares if options.dynamic_batch_size else equal_shares)(samples, options.batch_size)
    slowdown, step, epoch_steps = Slowdown(model, options), first_step, len(samples) // options.batch_size
    for epoch in range(first_step // epoch_steps, options.epochs):
        slowdown.set_epoch(epoch)
        began = time.monotonic()
        for images, labels, weigh in shares(epoch, step % epoch_steps):
            slowdown.begin_step()
            outputs = predict(parallel, images)
            loss = nn.functional.cross_entropy(outputs, labels.to(outputs.device))
            optimizer.param_groups[0]["lr"] = options.learning_rate * (1 - step / (options.epochs * epoch_steps))
            optimizer.zero_grad()
            weigh(loss).backward()
            optimizer.step()
            step += 1
            if rank == 0 and step % options.checkpoint_steps == 0:
                save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, checkpoint)
                print(f"step {step} loss {loss.item():.4f}")
        if rank == 0:
            print(f"epoch {epoch + 1} took {time.monotonic() - began:.2f} s; rank 0's last share was {len(labels)}")


def accuracy(model: nn.Module, samples: TensorDataset, batch_size: int) -> float:
    own = range(dist.get_rank(), len(samples), dist.get_world_size())
    correct = torch.zeros(1)
    model.eval()
    with torch.no_grad():
        for images, labels in DataLoader(samples, batch_size, sampler=own):
            correct += (predict(model, images).argmax(1).cpu() == labels).sum()
    dist.all_reduce(correct)
    return float(correct) / len(samples)


def main() -> None:
    options = parse_options()
    torch.manual_seed(0)
    model = make_model(options.model)
    device = torch.device("cpu")
    if torch.accelerator.is_available():
        # HVD_GPU follows hvdrun's --gpus.
        torch.accelerator.set_device_index(int(os.environ.get("HVD_GPU", os.environ["LOCAL_RANK"])))
        device = torch.accelerator.current_accelerator()
    model.to(device)
    dist.init_process_group("gloo")
    checkpoint = options.checkpoint or Path(f"{options.model}.pt")
    train(model, read_samples(options, "train"), options, checkpoint)
    result = accuracy(model, read_samples(options, "t10k"), options.batch_size)
    if dist.get_rank() == 0:
        print(f"test accuracy {result:.3f}")
        if not options.checkpoint:
            checkpoint.unlink(missing_ok=True)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
