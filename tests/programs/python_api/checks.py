"""What the programs here share."""

import contextlib
import copy
import re
import sys

import torch


def run_checks(namespace):
    """Calls the functions check_*, or those that the arguments name, and prints "right"."""
    for name in sys.argv[1:] or [name for name in namespace if name.startswith("check_")]:
        namespace[name]()
    print("right")


@contextlib.contextmanager
def raises(kind, pattern=""):
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error), re.DOTALL), error
    else:
        raise AssertionError(f"no {kind} was raised")


def same(actual, expected, tolerance=0):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def network(seed=0):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1)).double()


def with_twin(model):
    return model, copy.deepcopy(model)


def batches(count=5, size=12):
    return torch.randn(count, size, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


def loss_of(model, samples):
    return (model(samples) - samples[:, :1]).square().mean()


def train(model, optimizer, steps):
    for samples in steps:
        optimizer.zero_grad()
        loss_of(model, samples).backward()
        optimizer.step()


def same_weights(model, alone, tolerance=1e-10):
    for ours, theirs in zip(model.state_dict().values(), alone.state_dict().values(), strict=True):
        same(ours.full_tensor() if hasattr(ours, "full_tensor") else ours, theirs, tolerance)
