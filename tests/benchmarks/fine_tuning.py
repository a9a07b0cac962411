"""usage: fine_tuning.py MODEL. Fine-tunes a pretrained text classifier under DDP, and prints the median step."""

from __future__ import annotations

import statistics
import sys
import time

import torch
import torch.distributed as dist
import torch.distributed.nn  # Before init_process_group, as in the example.
import transformers

SAMPLES, TOKENS, WARM_UP_STEPS, STEPS = 4, 64, 3, 10

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
classifier = transformers.AutoModelForSequenceClassification.from_pretrained(sys.argv[1]).train()
model = torch.nn.parallel.DistributedDataParallel(classifier)
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5, fused=True)
times = []
for _ in range(WARM_UP_STEPS + STEPS):
    # A step takes as long whatever the text says.
    tokens, labels = torch.randint(classifier.config.vocab_size, (SAMPLES, TOKENS)), torch.randint(2, (SAMPLES,))
    began = time.perf_counter()
    optimizer.zero_grad()
    model(input_ids=tokens, labels=labels).loss.backward()
    optimizer.step()
    times.append(time.perf_counter() - began)
if dist.get_rank() == 0:
    print("a step took", statistics.median(times[WARM_UP_STEPS:]))
dist.barrier()
dist.destroy_process_group()
