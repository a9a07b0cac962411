"""usage: torch_training.py STEPS [VARIANT...]. A DDP script whose phases take known times. It prints its weights."""

import hashlib
import itertools
import sys
import time

import torch
import torch.distributed as dist

steps, variants = int(sys.argv[1]), sys.argv[2:]
dist.init_process_group("gloo")
rank = dist.get_rank()


def spend(milliseconds):
    if "timed" in variants:
        time.sleep(milliseconds / 1000)


class Samples(torch.utils.data.IterableDataset):
    def __iter__(self):
        for index in itertools.count():
            spend(25 if rank == 1 else 5)
            yield torch.full((4,), index + rank) / 100


class Slow(torch.autograd.Function):
    @staticmethod
    def forward(context, values):
        spend(10)
        return values

    @staticmethod
    def backward(context, gradient):
        spend(30)
        return gradient


class Model(torch.nn.Linear):
    def forward(self, values):
        outputs = super().forward(values)
        return Slow.apply(outputs) if "timed" in variants else outputs.tanh()


torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(Model(4, 4))
optimizer = torch.optim.Adam(model.parameters())
optimizer.register_step_pre_hook(lambda *_: spend(5))
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2)


def take_step(batch):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()


if "compiled" in variants:
    take_step = torch.compile(take_step, backend="aot_eager")
    whole = torch.compile(lambda values: model.module(values).sum(), backend="aot_eager", fullgraph=True)
    print("whole", whole(torch.ones(4)).item())

for step, batch in enumerate(itertools.islice(torch.utils.data.DataLoader(Samples(), 4), steps), 1):
    take_step(batch)
    schedule.step()
    if step % 10 == 0:
        print("step", step)
print("weights", hashlib.sha256(str(model.module.weight.tolist()).encode()).hexdigest(), torch.rand(1).item())
dist.destroy_process_group()
