"""Calls every collective in every form, on two ranks, checks the results, and then sleeps."""

import signal
import time

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.multiprocessing.reductions import StorageWeakRef

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.group.WORLD
storages = []


def new(size=2):
    tensor = torch.full((size,), rank + 1.0)
    storages.append(StorageWeakRef(tensor.untyped_storage()))
    return tensor


def call_all(**options):
    total, whole, part, swapped = new(), new(4), new(1), new()
    works = [
        dist.all_reduce(total, **options),
        dist.all_reduce(new().to_sparse(), **options),
        dist.broadcast(new(), 1, **options),
        dist.reduce(new(), 0, **options),
        dist.all_gather([new(), new()], new(), **options),
        dist.all_gather_into_tensor(whole, new(), **options),
        dist.gather(new(), [new(), new()] if rank == 0 else None, **options),
        dist.scatter(new(), [new(), new()] if rank == 0 else None, **options),
        dist.all_to_all_single(swapped, new(), **options),
        dist.barrier(**options),
        dist.reduce_scatter_tensor(part, new(), **options),
    ]
    for work in filter(None, works):
        work.wait()
    assert [one.tolist() for one in (total, whole, part, swapped)] == [[3, 3], [1, 1, 2, 2], [3], [1, 2]]


def call_others():
    for work in dist.batch_isend_irecv([dist.P2POp(kind, new(), 1 - rank) for kind in (dist.isend, dist.irecv)]):
        work.wait()
    assert dist.recv(new()) == 1 if rank == 0 else dist.send(new(), 0) is None
    dist.monitored_barrier()
    dist.all_gather_object([None, None], rank)
    assert functional.all_gather_tensor(new(), 0, world).tolist() == [1, 1, 2, 2]
    assert functional.reduce_scatter_tensor(new(), "sum", 0, world).tolist() == [3]


call_all()
call_all(async_op=True)
with torch.inference_mode():
    dist.all_reduce(new())
call_others()
# These have ended, although nothing has waited for them.
unwaited = [dist.all_reduce(torch.ones(1), async_op=True)]
unwaited.append(dist.reduce_scatter_tensor(torch.ones(1), torch.ones(2), async_op=True))
while not all(storage.expired() for storage in storages):
    time.sleep(0.01)
print("all are freed")
signal.pause()
