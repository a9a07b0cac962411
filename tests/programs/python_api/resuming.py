"""usage: resuming.py ddp|fsdp STEPS. Ends with a digest of the weights, to which every part of the state matters.

The last rank is killed once after each step in KILL_AFTER, but not while the file "no-kill" exists. While "hold"
exists, all wait after step 3.
"""

import hashlib
import os
import random
import signal
import sys
import time
from pathlib import Path

import hvdrun
import numpy
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
layers = [torch.nn.Linear(7, 600), torch.nn.Dropout(), torch.nn.Linear(600, 601), torch.nn.Linear(601, 1)]
if sys.argv[1] == "ddp":
    plain = torch.nn.Sequential(*layers[:2], torch.nn.BatchNorm1d(600), *layers[2:])
    model = torch.nn.parallel.DistributedDataParallel(plain)
else:
    from torch.distributed.fsdp import fully_shard

    plain = model = fully_shard(torch.nn.Sequential(*layers), mesh=dist.init_device_mesh("cpu", (size,)))
for seed in (torch.manual_seed, random.seed, numpy.random.seed):
    seed(rank + 1)
optimizer = torch.optim.AdamW(model.parameters())
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.9)
state = hvdrun.resume(model=plain, optimizer=optimizer, scheduler=scheduler, step=0, loss=0.0)


def digest():
    tensors = [*plain.parameters(), *(own["exp_avg"] for own in optimizer.state.values())]
    wholes = [one.full_tensor() if hasattr(one, "full_tensor") else one for one in tensors]
    return hashlib.sha256(b"".join(one.detach().numpy().tobytes() for one in wholes)).hexdigest()


print("from", state.step, digest())
while state.step < int(sys.argv[2]):
    optimizer.zero_grad()
    loss = (model(torch.randn(4, 7) * random.random()) - numpy.random.rand()).square().mean()
    loss.backward()
    optimizer.step()
    scheduler.step()
    state.step, state.loss = state.step + 1, loss.detach()
    state.commit()
    mark = Path(f"killed.{state.step}")
    if rank == size - 1 and str(state.step) in os.environ.get("KILL_AFTER", "").split(",") and not mark.exists():
        while Path("no-kill").exists():
            time.sleep(0.01)
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    if state.step == 3 and Path("hold").exists():
        print("holding")
        while Path("hold").exists():
            time.sleep(0.01)
print("weights", digest())
dist.destroy_process_group()
