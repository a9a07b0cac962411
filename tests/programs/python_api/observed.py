"""usage: observed.py horovod|hvd STEPS. With 0 steps, rank 1 hangs in the fourth."""

import itertools
import os
import sys
import time

import hvdrun.torch as hvd
import torch
from checks import batches, loss_of, network

model = network()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
if sys.argv[1] == "horovod":
    hvd.init()
    optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters(prefix="net"))
else:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
steps, is_dynamic = int(sys.argv[2]), os.environ.get("HOROVOD_TIMELINE") == "DYNAMIC"
for step in range(steps) if steps else itertools.count():
    if is_dynamic and step == 2:
        hvd.start_timeline("timeline")
    if is_dynamic and step == 5:
        hvd.stop_timeline()
    if os.environ["RANK"] == "1":
        time.sleep(900 if (steps, step) == (0, 3) else 0.02)
    optimizer.zero_grad()
    loss_of(model, batches()[0]).backward()
    optimizer.step()
