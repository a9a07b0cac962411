#!/usr/bin/env python3
"""Trains on Fashion-MNIST with DistributedDataParallel, as a script for torchrun would.

    hvdrun -np 4 --max-restarts 3 --timeout 60 python3 train.py [-m resnet]

Only mark() is particular to hvdrun. After a restart it goes on from its checkpoint, with any number of ranks.
"""

from __future__ import annotations

import argparse
import gzip
import math
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.elastic.multiprocessing.errors import record

CLASSES = 10
TORCHVISION_MODELS = {
    "resnet": "resnet101",
    "densenet": "densenet121",
    "googlenet": "googlenet",
    "regnet": "regnet_y_400mf",
}
Samples = tuple[torch.Tensor, torch.Tensor]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-m", "--model", choices=["small", *TORCHVISION_MODELS], default="small")
    parser.add_argument("-b", "--batch-size", type=int, default=256, help="of all ranks together")
    parser.add_argument("-lr", "--learning-rate", type=float, default=0.1, help="of the first step; it falls to zero")
    parser.add_argument("-e", "--epochs", type=int, default=3)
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
    return options


def mark(word: str) -> None:
    """'step' ends a step, and 'pause' pauses the step timeouts until the next one ends."""
    if path := os.environ.get("HVD_HEARTBEAT"):
        with open(path, "a") as heartbeat:
            print(word, file=heartbeat)


def read_samples(options: argparse.Namespace, part: str) -> Samples:
    def read(name: str, header: int) -> torch.Tensor:
        content = gzip.decompress((options.data / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(content), dtype=torch.uint8, offset=header)

    images, labels = read("images-idx3", 16).view(-1, 1, 28, 28), read("labels-idx1", 8).long()
    return images[: options.samples], labels[: options.samples]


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


def train(model: nn.Module, samples: Samples, options: argparse.Namespace, checkpoint: Path) -> None:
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

    parallel = nn.parallel.DistributedDataParallel(model)
    images, labels = samples
    steps_per_epoch = len(labels) // options.batch_size
    if steps_per_epoch == 0 or options.batch_size < size:
        raise ValueError("a batch needs a sample for each rank, and cannot be larger than the data")
    last_step = options.epochs * steps_per_epoch
    for step in range(first_step, last_step):
        epoch, position = divmod(step, steps_per_epoch)
        if position == 0 or step == first_step:
            order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(epoch))
        own = order[position * options.batch_size : (position + 1) * options.batch_size][rank::size]
        outputs = predict(parallel, images[own])
        # Shares can differ in size, and the ranks' gradients are averaged.
        loss = (
            nn.functional.cross_entropy(outputs, labels[own].to(outputs.device), reduction="sum")
            * size
            / options.batch_size
        )
        optimizer.param_groups[0]["lr"] = options.learning_rate * (1 - step / last_step)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        mark("step")
        if (step + 1) % options.checkpoint_steps != 0:
            continue
        # On every rank, so that their counts of steps stay equal.
        mark("pause")
        if rank == 0:
            draft = checkpoint.with_name(checkpoint.name + ".part")
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step + 1}, draft)
            draft.replace(checkpoint)
        mark("step")
        if rank == 0:
            print(f"step {step + 1} loss {loss.item():.4f}")


def accuracy(model: nn.Module, samples: Samples, batch_size: int) -> float:
    images, labels = (values[dist.get_rank() :: dist.get_world_size()] for values in samples)
    correct = torch.zeros(1, device=next(model.parameters()).device)
    with torch.no_grad():
        for part in range(math.ceil(len(labels) / batch_size)):
            batch = slice(part * batch_size, (part + 1) * batch_size)
            correct += (predict(model.eval(), images[batch]).argmax(1).cpu() == labels[batch]).sum().item()
    dist.all_reduce(correct)
    return float(correct) / len(samples[1])


def main() -> None:
    options = parse_options()
    torch.manual_seed(0)
    model = make_model(options.model)
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("HVD_GPU", os.environ["LOCAL_RANK"])))
        model.cuda()
    dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    checkpoint = options.checkpoint or Path(f"{options.model}.pt")
    train(model, read_samples(options, "train"), options, checkpoint)
    mark("pause")
    result = accuracy(model, read_samples(options, "t10k"), options.batch_size)
    if dist.get_rank() == 0:
        print(f"test accuracy {result:.3f}")
        if not options.checkpoint:
            checkpoint.unlink(missing_ok=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    record(main)()
