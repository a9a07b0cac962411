"""Goes on until the file "finish" exists. Each step adds 1 to the weight, whatever the number of ranks."""

import os
import time

import horovod.torch as hvd
import torch

hvd.init()
model = torch.nn.Linear(1, 1, bias=False).double()
torch.nn.init.constant_(model.weight, hvd.rank())
optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=1), model.named_parameters())
scheduler = torch.optim.lr_scheduler.ConstantLR(optimizer, 1)
sampler = hvd.elastic.ElasticSampler(range(60))
state = hvd.elastic.TorchState(model, optimizer, sampler=sampler, scheduler=scheduler, step=0, seen=[])
state.register_reset_callbacks([lambda: print("reset to", hvd.size())])


@hvd.elastic.run
def train(state):
    while True:
        for index, sample in enumerate(sampler):
            assert model.weight.item() == state.step == scheduler.last_epoch
            optimizer.zero_grad()
            (-model.weight.sum()).backward()
            optimizer.step()
            scheduler.step()
            state.step += 1
            state.seen.append(hvd.allgather_object(sample))
            sampler.record_batch(index, 1)
            state.commit()
            print(f"commit {state.step} size {hvd.size()} pid {os.uname().nodename}.{os.getpid()} rank {hvd.rank()}")
            if hvd.broadcast_object(os.path.exists("finish")):
                return state.step
            time.sleep(0.01)
        # Only the last step is padded with repeats. It may have had more ranks than there are now.
        earlier = [sample for step in state.seen[:-1] for sample in step]
        assert sorted([*earlier, *set(state.seen[-1]).difference(earlier)]) == list(range(60)) and len(earlier) < 60
        state.seen = []
        sampler.set_epoch(sampler.epoch + 1)


steps = train(state)
state.step = -1
state.restore()
assert state.step == steps == model.weight.item()
print("done", steps)
