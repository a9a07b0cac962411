"""Calls all_reduce on a backend that is written in Python, twice. The last rank leaves out the second call."""

import signal
import time

import torch
import torch.distributed as dist


class Work(dist.Work):
    """Ends once every rank has counted itself under the key."""

    def __init__(self, store, key, size):
        super().__init__()
        self.store, self.key, self.size = store, key, size
        store.add(key, 1)

    def wait(self, timeout=None):
        while self.store.add(self.key, 0) < self.size:
            time.sleep(0.01)
        return True


class Backend(torch._C._distributed_c10d.Backend):
    def __init__(self, options, _):
        super().__init__(options.group_rank, options.group_size)
        self.store, self.calls = options.store, 0

    def getBackendName(self):
        return "counting"

    def allreduce(self, tensors, options):
        self.calls += 1
        return Work(self.store, str(self.calls), self.size())


dist.Backend.register_backend("counting", Backend, extended_api=True, devices=["cpu"])
dist.init_process_group("counting")
dist.all_reduce(torch.ones(1))
if dist.get_rank() < dist.get_world_size() - 1:
    dist.all_reduce(torch.ones(1))
signal.pause()
