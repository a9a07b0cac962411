"""Training under DistributedOptimizer gives the weights of one process, on 1, 2 or 3 ranks."""

import copy
import io
import pickle
import warnings

import horovod.torch as hvd
import torch
from checks import batches, loss_of, network, raises, run_checks, same, same_weights, train, with_twin
from torch import nn, optim

hvd.init()
RANK, SIZE = hvd.rank(), hvd.size()
OWN = slice(RANK, None, SIZE)


def distributed(model, kind=optim.SGD, **options):
    return hvd.DistributedOptimizer(kind(model.parameters(), lr=0.1), model.named_parameters(), **options)


def check_options():
    for kind, options, tolerance in [
        (optim.Adam, {}, 1e-10),
        (optim.SGD, {"groups": 2}, 1e-10),
        (optim.SGD, {"groups": 9}, 1e-10),
        (optim.SGD, {"gradient_predivide_factor": 4}, 1e-10),
        (optim.SGD, {"compression": hvd.Compression.fp16}, 1e-3),
    ]:
        model, alone = network(RANK), network(0)
        hvd.broadcast_parameters(model.state_dict(), root_rank=0)
        optimizer = distributed(model, kind, **options)
        assert isinstance(optimizer, kind)
        train(model, optimizer, batches()[:, OWN])
        train(alone, kind(alone.parameters(), lr=0.1), batches())
        same_weights(model, alone, tolerance)


def check_accumulation_and_listed_groups():
    model, alone = with_twin(network())
    optimizer = distributed(model, backward_passes_per_step=2, groups=[list(model[0].parameters())])
    for samples in batches():
        optimizer.zero_grad()
        for half in samples[OWN].chunk(2):
            (loss_of(model, half) / 2).backward()
        optimizer.step()
    train(alone, optim.SGD(alone.parameters(), lr=0.1), batches())
    same_weights(model, alone)


def check_clipping_a_scaler_and_a_scheduler():
    def run(model, optimizer, steps, clips):
        scaler, scheduler = torch.amp.GradScaler("cpu"), optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
        for step, samples in enumerate(steps):
            optimizer.zero_grad()
            # One rank's overflow makes all of them leave the step out.
            factor = torch.inf if step == 2 and (model is alone or RANK == 0) else 1
            scaler.scale(loss_of(model, samples.float()) * factor).backward()
            if clips and model is not alone:
                optimizer.synchronize()
            if clips:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            if clips and model is not alone:
                with optimizer.skip_synchronize():
                    scaler.step(optimizer)
            else:
                scaler.step(optimizer)
            scaler.update()
            scheduler.step()
        return scaler.get_scale()

    for clips in (False, True):
        model, alone = with_twin(network().float())
        with warnings.catch_warnings(action="error"):
            scale = run(model, distributed(model), batches()[:, OWN], clips)
        assert scale == run(alone, optim.SGD(alone.parameters(), lr=0.1), batches(), clips) == 2**15
        same_weights(model, alone, 1e-5)


def check_autocast():
    model, alone = with_twin(network().float())
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        train(model, distributed(model), batches()[:, OWN].float())
        train(alone, optim.SGD(alone.parameters(), lr=0.1), batches().float())
    same_weights(model, alone, 0.02)


def check_a_closure():
    model, alone = with_twin(network())
    samples = batches()[0]
    for net, optimizer, own in [
        (model, distributed(model, optim.LBFGS), samples[OWN]),
        (alone, optim.LBFGS(alone.parameters(), lr=0.1), samples),
    ]:

        def closure(net=net, optimizer=optimizer, own=own):
            optimizer.zero_grad()
            loss = loss_of(net, own)
            loss.backward()
            return loss

        optimizer.step(closure)
    same_weights(model, alone, 1e-7)


def check_sparse_unused_and_frozen_parameters():
    for sparse_as_dense in (False, True):
        torch.manual_seed(0)
        model, alone = with_twin(nn.ModuleList([nn.Embedding(9, 2, sparse=True), nn.Linear(2, 1), nn.Linear(2, 2)]))

        def loss(net, rank):
            embedded = net[2](net[0](torch.tensor([rank, 8])))
            return (net[1](embedded) if rank == 0 else embedded).square().sum()

        for net in (model, alone):
            net[2].requires_grad_(False)
        optimizers = distributed(model, sparse_as_dense=sparse_as_dense), optim.SGD(alone.parameters(), lr=0.1)
        for _ in range(3):
            loss(model, RANK).backward()
            (sum(loss(alone, rank) for rank in range(SIZE)) / SIZE).backward()
            for net, optimizer in zip((model, alone), optimizers, strict=True):
                optimizer.step()
                optimizer.zero_grad()
                net[2].requires_grad_(True)
        same_weights(model, alone, 1e-4)


def check_channels_last():
    torch.manual_seed(0)
    model, alone = with_twin(nn.Conv2d(2, 3, 2).double().to(memory_format=torch.channels_last))
    images = torch.randn(6, 2, 3, 3, dtype=torch.float64)
    optimizer = distributed(model)
    model(images[OWN]).square().mean().backward()
    optimizer.synchronize()
    alone(images).square().mean().backward()
    same(model.weight.grad, alone.weight.grad, 1e-12)


def check_adasum():
    if SIZE != 2:
        return
    # Orthogonal changes add up, and equal ones are averaged.
    orthogonal, equal = nn.Parameter(torch.zeros(2)), nn.Parameter(torch.zeros(2))
    optimizer = hvd.DistributedOptimizer(optim.SGD([orthogonal, equal], lr=1), op=hvd.Adasum)
    (orthogonal[RANK] + equal.sum()).backward()
    optimizer.step()
    same([orthogonal.data, equal.data], [-torch.ones(2)] * 2)


def check_broadcast_of_the_state():
    model, root = network(RANK), network(0)
    optimizer, roots = optim.Adam(model.parameters(), lr=0.1 * (RANK + 1)), optim.Adam(root.parameters(), lr=0.1)
    train(root, roots, batches())
    if RANK == 0:
        train(model, optimizer, batches())
    optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters())
    hvd.broadcast_parameters(model.named_parameters(), 0)
    hvd.broadcast_optimizer_state(optimizer, 0)
    torch.save(optimizer.state_dict(), saved := io.BytesIO())
    optimizer.load_state_dict(torch.load(io.BytesIO(saved.getvalue())))
    train(model, optimizer, batches()[:, OWN])
    train(root, roots, batches())
    same_weights(model, root)
    assert type(copy.deepcopy(optimizer)) is optim.Adam


def check_sync_batch_norm():
    torch.manual_seed(0)
    images, weights = torch.randn(2, 7, 3, 2, 2, dtype=torch.float64)
    ours, alone = hvd.SyncBatchNorm(3).double(), nn.BatchNorm2d(3).double()
    own, whole = images[OWN].clone().requires_grad_(), images.clone().requires_grad_()
    result, expected = ours(own), alone(whole)
    (result * weights[OWN]).sum().backward()
    (expected * weights).sum().backward()
    gradient = hvd.allreduce(ours.weight.grad, op=hvd.Sum)
    same([result, own.grad, gradient], [expected[OWN], whole.grad[OWN], alone.weight.grad], 1e-10)
    same_weights(ours, alone)


def check_a_pickled_optimizer_is_a_plain_one():
    optimizer = hvd.DistributedOptimizer(optim.SGD(network().parameters(), lr=0.5))
    loaded = pickle.loads(pickle.dumps(optimizer))
    assert type(loaded) is optim.SGD and loaded.param_groups[0]["lr"] == 0.5


def check_an_embedding_that_only_one_rank_uses():
    embedding = nn.Embedding.from_pretrained(torch.zeros(3, 2), freeze=False, sparse=True)
    optimizer = hvd.DistributedOptimizer(optim.SparseAdam(embedding.parameters()), embedding.named_parameters("rare"))
    if RANK == 0:
        embedding(torch.tensor([1])).sum().backward()
    optimizer.step()
    assert (embedding.weight[:, 0] < 0).tolist() == [False, True, False]


def check_mistakes():
    model, samples = network(), batches()[0]
    with raises(ValueError, "unique"):
        hvd.DistributedOptimizer(optim.SGD(model.parameters()), [("same", one) for one in model.parameters()])
    with raises(ValueError, "lacks"):
        hvd.DistributedOptimizer(optim.SGD(model.parameters()), model[0].named_parameters())
    if SIZE == 1:
        return
    optimizer = distributed(model)
    loss_of(model, samples).backward()
    with raises(AssertionError, "zero_grad"):
        optimizer.zero_grad()
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    with raises(ValueError, "0.weight.*synchronize"):
        optimizer.step()
    wider = nn.Linear(1 + (RANK == 1), 1, bias=False)
    optimizer = distributed(wider)
    wider.weight.sum().backward()
    with raises(hvd.HorovodInternalError, "weight.*rank 1"):
        optimizer.step()


run_checks(globals())
