"""A stall and a rank's death."""

import signal
from typing import Any

import torch

from .. import torch as hvd
from .support import finish_work, keep_busy, say

STEPS = 10


def stall(device: torch.device) -> None:
    """Rank 1's GPU comes too late for the second allreduce."""
    values = torch.ones(1000, device=device)
    hvd.allreduce_(values, name="first")
    finish_work(device)
    keep_busy(device, 8 if hvd.rank() == 1 else 0)
    hvd.allreduce_(values, name="late")
    finish_work(device)


def train_through_a_death(device: torch.device) -> None:
    """Each step adds 1 to every weight. The last rank dies while its peers are in NCCL."""
    first_size = hvd.size()
    model = torch.nn.Linear(1000, 1000, bias=False, device=device)
    torch.nn.init.zeros_(model.weight)
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=1), model.named_parameters())

    @hvd.elastic.run
    def train(state: Any) -> None:
        while state.step < STEPS:
            dies = state.step == STEPS // 2 and hvd.rank() == first_size - 1
            optimizer.zero_grad()
            if dies:
                signal.alarm(1)
                keep_busy(device, 30)
            (-model.weight.sum()).backward()
            optimizer.step()
            state.step += 1
            state.commit()

    train(hvd.elastic.TorchState(model, optimizer, step=0))
    torch.testing.assert_close(model.weight.detach().cpu(), torch.full((1000, 1000), float(STEPS)))
    say(f"a rank was killed in step {STEPS // 2}, and the job ended with the right weights on {hvd.size()} ranks")
