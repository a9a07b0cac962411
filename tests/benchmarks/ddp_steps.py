"""usage: ddp_steps.py computing|idle. Prints a DDP step's seconds in blocks with the hook, then in those without, and
the share of a core that the hook's thread takes.

Two jobs differ by far more than a percent, so the hook is taken out and put back within one, in a seeded order.
"""

import gc
import random
import statistics
import sys
import threading
import time
from typing import Any

import torch
import torch.distributed as dist

BLOCKS, STEPS = 300, 2


def thread_seconds() -> float:
    """Of the hook's thread, the only other one that runs Python."""
    (thread,) = sys._current_frames().keys() - {threading.get_ident()}
    return time.clock_gettime(time.pthread_getcpuclockid(thread))


dist.init_process_group("gloo")
is_idle = sys.argv[1] == "idle"
width = 16 if is_idle else 256
layers = [torch.nn.Linear(width, width) for _ in range(8)]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer, batch = torch.optim.SGD(model.parameters(), lr=0), torch.ones(384, width)

hooks: Any = next(one for one in gc.get_objects() if type(one).__name__ == "GroupHooks")
hook_id, world = sys.modules["_hvdrun_hook.group_hooks"].HOOK_ID, dist.group.WORLD
wrapping: Any = sys.modules["_hvdrun_hook.wrapping"]
wrapping.switch = type(wrapping.switch)()
times: dict[bool, list[float]] = {True: [], False: []}
order = random.Random(0)
began, thread_began = time.perf_counter(), thread_seconds()
for _ in range(BLOCKS):
    for is_on in order.sample([True, False], 2):
        wrapping.switch.is_on = is_on
        world.unregister_pre_hook(hook_id)
        world.unregister_post_hook(hook_id)
        if is_on:
            hooks.register(world)
        block = []
        for _ in range(STEPS):
            step_began = time.perf_counter()
            if is_idle:
                time.sleep(0.019)
            optimizer.zero_grad()
            model(batch).sum().backward()
            optimizer.step()
            block.append(time.perf_counter() - step_began)
        times[is_on].append(statistics.median(block[1:]))
if dist.get_rank() == 0:
    print(*times[True], *times[False], (thread_seconds() - thread_began) / (time.perf_counter() - began))
dist.destroy_process_group()
