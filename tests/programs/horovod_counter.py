"""An elastic Horovod script that prints as elastic_counter does, and runs until the file "finish" appears."""

import os
import time

import horovod.torch as hvd
import torch

hvd.init()
model = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.zeros_(model.weight)


@hvd.elastic.run
def train(state):
    while not state.finished:
        assert model.weight.item() == state.steps, "a step was lost or repeated"
        model.weight.data += hvd.allreduce(torch.ones(1, 1), name="gradient", op=hvd.Sum) / hvd.size()
        state.steps += 1
        # Unanimous, so that a stray value from an allreduce that loses a peer does not end the job.
        votes = hvd.allreduce(torch.tensor([int(os.path.exists("finish"))]), name="end", op=hvd.Sum)
        state.finished = votes.item() == hvd.size()
        time.sleep(0.01)
        state.commit()
        process = f"{os.environ['HOROVOD_HOSTNAME']}.{os.getpid()}"
        os.write(1, f"commit {state.steps} size {hvd.size()} pid {process} rank {hvd.rank()}\n".encode())


state = hvd.elastic.TorchState(model, torch.optim.SGD(model.parameters(), lr=1), steps=0, finished=False)
train(state)
print("done", state.steps)
