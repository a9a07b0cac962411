"""Uses what the hook's wrappers could get in the way of, and prints the results."""

import copy
import io

import torch
import torch.distributed as dist
from torch.utils.checkpoint import checkpoint


def train_and_destroy():
    """The group goes with the model, just after Gloo's threads have had the gradients."""
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    model(torch.ones(4)).sum().backward()
    dist.destroy_process_group()


for _ in range(300):
    train_and_destroy()

dist.init_process_group("gloo")
torch.manual_seed(0)
model, batch = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4)), torch.ones(2, 4)


def closure():
    model.zero_grad()
    loss = checkpoint(model, batch, use_reentrant=False).square().sum()
    loss.backward()
    return loss


search = torch.optim.LBFGS(model.parameters(), max_iter=3)
print(search.step(closure).item())
torch.save([copy.deepcopy(search), model.module], io.BytesIO())

optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler("cpu")
with model.no_sync():
    scaler.scale(model(batch).sum()).backward()
scaler.scale(model(batch).sum()).backward()
scaler.step(optimizer)

layer = torch.nn.Linear(4, 4)
for parameter in layer.parameters():
    own = torch.optim.SGD([parameter], lr=0.1)
    parameter.register_post_accumulate_grad_hook(lambda _, own=own: own.step())
layer(batch).sum().backward()

weight = torch.ones(2, requires_grad=True)
with torch._dynamo.config.patch(compiled_autograd=True):
    torch.compile(lambda: weight.sin().sum().backward(), backend="eager")()


def differentiate(loss: torch.Tensor):
    torch.autograd.backward([loss])


class Group(dist.ProcessGroup):
    def send(self, *arguments):
        return super().send(*arguments)


getattr(torch.jit, "script", lambda function: function)(differentiate)(weight.sum())
try:
    Group(0, 1).send([batch], 0, 0)
except (RuntimeError, TypeError) as error:
    print(type(error).__name__)
print(model.module.weight.sum().item(), layer.weight.sum().item(), weight.grad.tolist())
dist.destroy_process_group()
