"""A DDP script whose last rank holds the others up in one way after another, until a byte comes on `release`."""

import ctypes
import os
import signal
import sys
import threading

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
is_last = rank == size - 1
release = os.open("release", os.O_RDWR)


def sleep():
    if is_last:
        os.read(release, 1)


def compute():
    # Polling would let go of the GIL so briefly and so often that no other thread might get it.
    reader = threading.Thread(target=sleep)
    reader.start()
    while reader.is_alive():
        sum(range(1_000_000))


def hold_the_gil():
    if is_last:
        ctypes.PyDLL(None).read(release, ctypes.create_string_buffer(1), 1)


def stop():
    if is_last:
        os.kill(os.getpid(), signal.SIGSTOP)


class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        if index == 5:
            sleep()
        return torch.ones(2, 4)


sleep()  # before the start
dist.init_process_group("gloo")
sleep()  # before a new group
pair = dist.new_group([size - 2, size - 1])
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
faults = {2: compute, 3: hold_the_gil, 4: stop}
for step, batch in enumerate(torch.utils.data.DataLoader(Batches(), batch_size=None, num_workers=1), 1):
    loss = model(batch).sum()
    faults.get(step, lambda: None)()
    loss.backward()
    optimizer.step()

sleep()  # before the subgroup's collective
if rank >= size - 2:
    dist.all_reduce(torch.ones(1), group=pair)
dist.barrier()

sleep()  # before the message
if is_last:
    dist.send(torch.ones(1), 0)
elif rank == 0:
    dist.recv(torch.ones(1), size - 1)
    dist.send(torch.ones(1), 1)
elif rank == 1:
    dist.recv(torch.ones(1), 0)

sleep()  # before the functional collective
print(functional.all_reduce(torch.ones(1), "sum", dist.group.WORLD).item(), file=sys.stdout)
dist.destroy_process_group()
