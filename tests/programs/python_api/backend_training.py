"""Training on the backend "hvd" gives the weights of one process, on 1, 2 or 3 ranks."""

import time

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from checks import batches, loss_of, network, run_checks, same, same_weights, train
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("hvd")
RANK, SIZE = dist.get_rank(), dist.get_world_size()
MESH = init_device_mesh("cpu", (SIZE,))
ALONE = network()
train(ALONE, torch.optim.Adam(ALONE.parameters()), batches())


def train_as_alone(parallel, model):
    train(parallel, torch.optim.Adam(parallel.parameters()), batches()[:, RANK::SIZE])
    same_weights(model, ALONE)


def check_ddp():
    for options in ({}, {"gradient_as_bucket_view": True}, {"find_unused_parameters": True}, {"static_graph": True}):
        model = network(RANK)
        train_as_alone(DistributedDataParallel(model, **options), model)
    parallel = DistributedDataParallel(model := network(RANK))
    parallel.register_comm_hook(None, allreduce_hook)
    train_as_alone(parallel, model)


def check_a_hook_whose_callbacks_wait_for_collectives():
    def sum_twice(state, bucket):
        def again(first):
            time.sleep(0.01 * RANK)
            return dist.all_reduce(first.value()[0].div_(SIZE**2), async_op=True).get_future().wait()[0]

        return dist.all_reduce(bucket.buffer(), async_op=True).get_future().then(again)

    parallel = DistributedDataParallel(model := network(RANK), bucket_cap_mb=1e-5)
    parallel.register_comm_hook(None, sum_twice)
    train_as_alone(parallel, model)


def check_uneven_inputs():
    parallel = DistributedDataParallel(network())
    with parallel.join():
        for samples in batches(1 + RANK):
            loss_of(parallel, samples).backward()
    same_weights(parallel.module, network())


def check_fsdp_and_its_checkpoint():
    model, loaded = network(), network(1)
    for part in (model[0], model, loaded[0], loaded):
        fully_shard(part, mesh=MESH)
    train_as_alone(model, model)
    checkpoint.save(model.state_dict(), checkpoint_id="checkpoint")
    checkpoint.load(loaded.state_dict(), checkpoint_id="checkpoint")
    same_weights(loaded, ALONE)


def check_dtensor():
    left, right = batches(2, 7)
    product = distribute_tensor(left, MESH, [Shard(1)]) @ distribute_tensor(right.t(), MESH, [Shard(0)])
    for placement in (Shard(0), Shard(1), Replicate()):
        product = product.redistribute(MESH, [placement])
        same(product.full_tensor(), left @ right.t(), 1e-12)


run_checks(globals())
dist.destroy_process_group()
