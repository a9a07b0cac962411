"""usage: balanced.py horovod|gloo|hvd. Rank 1 is slow, and the weights must be those of one process."""

import sys
import time

import hvdrun.torch as hvd
import torch
import torch.distributed as dist
from checks import batches, loss_of, network, raises, same_weights, train
from torch.utils.data import DataLoader

SAMPLES, BATCH = batches(1, 24 * 40 + 1)[0], 24
if sys.argv[1] == "horovod":
    hvd.init()
    RANK = hvd.rank()
else:
    dist.init_process_group(sys.argv[1])
    RANK = dist.get_rank()


def run(max_share, workers):
    """Returns the shares of the last whole batch."""
    model = parallel = network()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    if sys.argv[1] == "horovod":
        optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters())
    else:
        parallel = torch.nn.parallel.DistributedDataParallel(model)
    balancer, counts = hvd.BatchBalancer(max_share), []
    loader = DataLoader(SAMPLES, batch_sampler=balancer.batch_sampler(SAMPLES, BATCH, seed=3), num_workers=workers)
    for samples in balancer.steps(loader):
        time.sleep(len(samples) * (0.01 if RANK == 1 else 0.001))
        optimizer.zero_grad()
        balancer.weigh(loss_of(parallel, samples)).backward()
        optimizer.step()
        counts.append(len(samples))
        assert len(samples) == max(balancer.counts[RANK], 1)
    alone, order = network(), torch.randperm(len(SAMPLES), generator=torch.Generator().manual_seed(3))
    train(alone, torch.optim.SGD(alone.parameters(), lr=0.01), SAMPLES[order].split(BATCH))
    same_weights(model, alone)
    assert max(counts) <= (max_share or BATCH)
    return counts[-2]


share = run(None, workers=1)
assert share < 10 if RANK == 1 else share > 14, share
assert run(14 if RANK == 0 else None, workers=0) == (14, 10)[RANK]
balancer = hvd.BatchBalancer()
outer, inner = (DataLoader(range(9), batch_sampler=balancer.batch_sampler(range(9), 4), num_workers=1) for _ in "ab")
for epoch in range(2):
    weights = []
    for _, own in zip(range(len(outer)), balancer.steps(outer), strict=False):
        assert len(list(balancer.steps(inner))) == len(list(inner)) == 3
        weights.append(float(balancer.weigh(torch.ones(()))))
        assert weights[-1] in (0, len(own) * 2 / (4 if len(weights) < 3 else 1))
    assert len(weights) == 3 and outer.batch_sampler.epoch == epoch
with raises(ValueError, "limits add up to 2"):
    hvd.BatchBalancer(1).next(3)
print("right")
