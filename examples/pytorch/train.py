#!/usr/bin/env python3
"""Trains on Fashion-MNIST with DistributedDataParallel, as a script for torchrun would. It needs PyTorch 2.6 or newer.

    hvdrun -np 4 --max-restarts 3 --profile train.py [-m resnet]

It imports nothing of hvdrun. After a restart it goes on from its checkpoint, with any number of ranks.
"""

from __future__ import annotations

import argparse
import gzip
import os
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

CLASSES = 10
TORCHVISION_MODELS = {
    "resnet": "resnet101",
    "densenet": "densenet121",
    "googlenet": "googlenet",
    "regnet": "regnet_y_400mf",
}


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


def read_samples(options: argparse.Namespace, part: str) -> TensorDataset:
    def read(name: str, header: int) -> torch.Tensor:
        content = gzip.decompress((options.data / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(content), dtype=torch.uint8, offset=header)

    images, labels = read("images-idx3", 16).view(-1, 1, 28, 28), read("labels-idx1", 8).long()
    return TensorDataset(images[: options.samples], labels[: options.samples])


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


def own_batches(sample_count: int, batch_size: int, steps: range) -> Iterator[torch.Tensor]:
    """This rank's part of each step's batch. The batches are the same for any number of ranks."""
    for step in steps:
        epoch, position = divmod(step, sample_count // batch_size)
        if position == 0 or step == steps.start:
            order = torch.randperm(sample_count, generator=torch.Generator().manual_seed(epoch))
        yield order[position * batch_size : (position + 1) * batch_size][dist.get_rank() :: dist.get_world_size()]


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

    parallel = nn.parallel.DistributedDataParallel(model)
    if not size <= options.batch_size <= len(samples):
        raise ValueError("a batch needs a sample for each rank, and cannot be larger than the data")
    last_step = options.epochs * (len(samples) // options.batch_size)
    batches = own_batches(len(samples), options.batch_size, range(first_step, last_step))
    for step, (images, labels) in enumerate(DataLoader(samples, sampler=batches, batch_size=None), first_step):
        outputs = predict(parallel, images)
        total = nn.functional.cross_entropy(outputs, labels.to(outputs.device), reduction="sum")
        # Shares can differ in size, and the ranks' gradients are averaged.
        loss = total * size / options.batch_size
        optimizer.param_groups[0]["lr"] = options.learning_rate * (1 - step / last_step)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and (step + 1) % options.checkpoint_steps == 0:
            draft = checkpoint.with_name(checkpoint.name + ".part")
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step + 1}, draft)
            draft.replace(checkpoint)
            print(f"step {step + 1} loss {loss.item():.4f}")


def accuracy(model: nn.Module, samples: TensorDataset, batch_size: int) -> float:
    own = range(dist.get_rank(), len(samples), dist.get_world_size())
    correct = torch.zeros(1, device=next(model.parameters()).device)
    model.eval()
    with torch.no_grad():
        for images, labels in DataLoader(samples, batch_size, sampler=own):
            correct += (predict(model, images).argmax(1) == labels.to(correct.device)).sum()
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
    dist.init_process_group(dist.get_default_backend_for_device(device))
    checkpoint = options.checkpoint or Path(f"{options.model}.pt")
    train(model, read_samples(options, "train"), options, checkpoint)
    result = accuracy(model, read_samples(options, "t10k"), options.batch_size)
    if dist.get_rank() == 0:
        print(f"test accuracy {result:.3f}")
        if not options.checkpoint:
            checkpoint.unlink(missing_ok=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
