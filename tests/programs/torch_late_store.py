"""Rank 0 opens the TCPStore only once the file `go` exists."""

import datetime
import os
import time

import torch
import torch.distributed as dist

while os.environ["RANK"] == "0" and not os.path.exists("go"):
    time.sleep(0.01)
dist.init_process_group("gloo", timeout=datetime.timedelta(days=20))
total = torch.ones(1)
dist.all_reduce(total)
print(f"the sum is {total.item():.0f}")
dist.destroy_process_group()
