"""usage: resume_speed.py commit|steps|restart. What resume.py times."""

import ctypes
import os
import sys
import time
from collections.abc import Callable

import hvdrun
import torch
import torch.distributed as dist

torch.set_num_threads(1)
dist.init_process_group("gloo")
if sys.argv[1] == "restart":
    plain = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(8)))
    batch = torch.randn(32, 256)
else:
    import torchvision

    plain, batch = torchvision.models.resnet50(), torch.randn(2, 3, 32, 32)
model = torch.nn.parallel.DistributedDataParallel(plain)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6, momentum=0.9)
state = hvdrun.resume(model=model, optimizer=optimizer, step=0)


def step() -> None:
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
    state.step += 1


def seconds_of(work: Callable[[], object]) -> float:
    dist.barrier()
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


if sys.argv[1] == "commit":
    source = torch.cat([parameter.detach().flatten() for parameter in model.parameters()] * 2)
    target = source.clone()
    works: list[Callable[[], object]] = [
        state.commit,
        lambda: ctypes.memmove(target.data_ptr(), source.data_ptr(), source.nbytes),
        lambda: torch.save([model.state_dict(), optimizer.state_dict()], f"saved.{dist.get_rank()}"),
    ]
    for turn in range(20):
        step()
        times = [seconds_of(work) for work in works]
        if turn >= 3 and dist.get_rank() == 0:
            print(*times)
else:
    while not os.path.exists("finish"):
        began = time.time()
        step()
        state.commit()
        os.write(1, f"step {os.environ['TORCHELASTIC_RESTART_COUNT']} {os.getpid()} {began} {time.time()}\n".encode())
