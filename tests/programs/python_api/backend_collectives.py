"""The backend "hvd" against results that are computed, on 2 ranks or more."""

import functools
import itertools
import math
import operator
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from checks import raises, run_checks, same
from torch.distributed import ReduceOp

dist.init_process_group("hvd")
RANK, SIZE = dist.get_rank(), dist.get_world_size()
RANKS, LAST = range(SIZE), SIZE - 1
AFTER, BEFORE = (RANK + 1) % SIZE, (RANK - 1) % SIZE
DTYPES = [torch.uint8, torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float32, torch.float64]


def values(rank, shape=(SIZE, 2), dtype=torch.float32):
    return ((torch.arange(math.prod(shape)) + rank) % 4 + 1).view(shape).to(dtype)


def everyones(*arguments):
    return torch.stack([values(rank, *arguments) for rank in RANKS])


def in_each_form(collective):
    yield collective
    yield lambda *arguments, **options: collective(*arguments, **options, async_op=True).wait()
    yield lambda *arguments, **options: collective(*arguments, **options, async_op=True).get_future().wait()


def check_all_reduce():
    ops = {ReduceOp.SUM: torch.add, ReduceOp.PRODUCT: torch.mul, ReduceOp.MIN: torch.min, ReduceOp.MAX: torch.max}
    bitwise = {ReduceOp.BAND: operator.and_, ReduceOp.BOR: operator.or_, ReduceOp.BXOR: operator.xor}
    for all_reduce, dtype, shape in itertools.product(in_each_form(dist.all_reduce), DTYPES, [(), (0,), (5, 3)]):
        for op, combine in (ops if dtype.is_floating_point else ops | bitwise).items():
            all_reduce(own := values(RANK, shape, dtype), op)
            same(own, functools.reduce(combine, everyones(shape, dtype)))
    dist.all_reduce(own := values(RANK, (5, 3)).requires_grad_().t(), ReduceOp.AVG)
    same(own, everyones((5, 3)).mean(0).t(), 1e-6)
    dist.all_reduce(own := torch.tensor([1 + 2j]))
    same(own, torch.tensor([1 + 2j]) * SIZE)
    dist.all_reduce(own := torch.eye(SIZE)[RANK].to_sparse())
    same(own.to_dense(), torch.ones(SIZE))
    dist.all_reduce(own := torch.full([3 << 20], RANK + 1.0))
    assert (own == SIZE * (SIZE + 1) / 2).all()


def check_rooted():
    for reduce in in_each_form(dist.reduce):
        reduce(own := values(RANK), LAST)
        assert RANK != LAST or own.equal(everyones().sum(0))
    for broadcast in in_each_form(dist.broadcast):
        broadcast(own := values(RANK).t(), LAST)
        same(own, values(LAST).t())
    for gather in in_each_form(dist.gather):
        gather(values(RANK), parts := list(torch.zeros(SIZE, SIZE, 2)) if RANK == LAST else None, LAST)
        assert RANK != LAST or torch.stack(parts).equal(everyones())
    for scatter in in_each_form(dist.scatter):
        scatter(own := torch.zeros(SIZE, 2), list(everyones()) if RANK == LAST else None, LAST)
        same(own, values(RANK))


def check_gathers_and_scatters():
    for all_gather in in_each_form(dist.all_gather):
        all_gather(parts := [torch.zeros(rank, 2) for rank in RANKS], values(RANK, (RANK, 2)))
        same(parts, [values(rank, (rank, 2)) for rank in RANKS])
    for all_gather in in_each_form(dist.all_gather_single):
        whole = torch.zeros(SIZE * SIZE, 2)
        all_gather(whole, whole.chunk(SIZE)[RANK].copy_(values(RANK)))
        same(whole, everyones().flatten(0, 1))
    for reduce_scatter in in_each_form(dist.reduce_scatter):
        reduce_scatter(own := torch.zeros(2), list(values(RANK)))
        same(own, everyones().sum(0)[RANK])
        reduce_scatter(own := torch.zeros(RANK), [values(RANK, (rank,)) for rank in RANKS])
        same(own, everyones((RANK,)).sum(0))
    for reduce_scatter in in_each_form(dist.reduce_scatter_single):
        reduce_scatter(own := torch.zeros(1, 2), values(RANK), ReduceOp.MAX)
        same(own[0], everyones().amax(0)[RANK])
    for all_to_all in in_each_form(dist.all_to_all):
        all_to_all(parts := list(torch.zeros(SIZE, 2)), list(values(RANK)))
        same(torch.stack(parts), everyones()[:, RANK])
    for all_to_all in in_each_form(dist.all_to_all_single):
        all_to_all(own := torch.zeros(SIZE * RANK), torch.full([sum(RANKS)], float(RANK)), [RANK] * SIZE, list(RANKS))
        same(own, torch.arange(float(SIZE)).repeat_interleave(RANK))
    for barrier in in_each_form(dist.barrier):
        barrier()
    dist.monitored_barrier()


def check_objects_and_functional_collectives():
    dist.all_gather_object(objects := [None] * SIZE, "x" * RANK)
    assert objects == ["x" * rank for rank in RANKS]
    dist.broadcast_object_list(objects := [RANK], LAST)
    assert objects == [LAST]
    same(functional.all_reduce(values(RANK), "sum", dist.group.WORLD) + 0, everyones().sum(0))
    totals = functional.all_reduce_coalesced([values(RANK), values(RANK)], "sum", dist.group.WORLD)
    same(sum(totals), everyones().sum(0) * 2)
    doubled = dist.all_reduce(values(RANK), async_op=True).get_future().then(lambda done: done.value()[0] * 2)
    same(doubled.wait(), everyones().sum(0) * 2)


def check_messages():
    sent = [dist.isend(values(RANK + tag).t(), AFTER, tag=tag) for tag in (0, 1)]
    for tag in (1, 0):
        dist.recv(own := torch.zeros(SIZE, 2).t(), BEFORE, tag=tag)
        same(own, values(BEFORE + tag).t())
    assert all(work.wait() for work in sent)
    batch = [dist.P2POp(dist.irecv, own := torch.zeros(SIZE, 2), BEFORE), dist.P2POp(dist.isend, values(RANK), AFTER)]
    assert all(work.wait() for work in dist.batch_isend_irecv(batch)) and own.equal(values(BEFORE))
    dist.barrier()
    if RANK > 0:
        dist.send(torch.tensor(RANK), 0)
    else:
        heard = {(dist.recv(own := torch.tensor(0)), int(own)) for _ in RANKS[1:]}
        assert heard == {(one, one) for one in RANKS[1:]}


def check_subgroups():
    for ranks in ([0, LAST], [LAST], list(RANKS), [0, LAST]):
        group = dist.new_group(ranks)
        if RANK in ranks:
            dist.all_reduce(own := torch.tensor(RANK), group=group)
            dist.broadcast(last := torch.tensor(RANK), LAST, group)
            assert (own, last) == (sum(ranks), LAST)
            dist.destroy_process_group(group)
    if RANK in (0, 1):
        dist.all_reduce(own := torch.tensor(1), group=dist.new_group([0, 1], use_local_synchronization=True))
        assert own == 2


def check_errors():
    with raises(RuntimeError, "all_reduce #.*rank 1"):
        dist.all_reduce(torch.ones(1 + (RANK == 1)))
    with raises(RuntimeError, "all_reduce #.*rank 1"):
        dist.all_reduce(torch.ones(1 + (RANK == 1)), async_op=True).get_future().wait()
    with raises(ValueError, f"reduce_scatter on rank {RANK}"):
        dist.reduce_scatter_single(torch.ones(2), torch.ones(SIZE))
    with raises(ValueError, f"all_reduce on rank {RANK}"):
        dist.all_reduce(torch.ones(1), ReduceOp.BOR)


def check_a_barrier_completes_earlier_collectives():
    dist.all_gather(parts := [torch.zeros(1) for _ in RANKS], torch.ones(1), async_op=True)
    dist.barrier()
    assert sum(parts) == SIZE


def check_timeouts():
    group = dist.new_group()
    if RANK == 0:
        work = dist.all_reduce(own := torch.ones(1), group=group, async_op=True)
        with raises(dist.DistBackendError, "timed out"):
            work.wait(timedelta(milliseconds=20))
        assert not work.is_completed()
    dist.barrier()
    assert (work if RANK == 0 else dist.all_reduce(own := torch.ones(1), group=group, async_op=True)).wait()
    assert own == SIZE
    if RANK == 0:
        with raises(RuntimeError, "Ranks 1 failed to pass"):
            dist.monitored_barrier(group, timedelta(milliseconds=20))
        group.set_timeout(timedelta(milliseconds=20))
        with raises(dist.DistBackendError, "timed out"):
            dist.all_reduce(torch.ones(1), group=group)
        with raises(RuntimeError, "timed out"):
            dist.all_reduce(torch.ones(1), group=group, async_op=True).get_future().wait()
    dist.barrier()


run_checks(globals())
dist.destroy_process_group()
