"""Horovod's collectives, process sets and errors, on any number of ranks."""

import inspect
import itertools
import math
import threading
import warnings

import horovod.torch as hvd
import torch
from checks import raises, run_checks, same
from horovod.common.exceptions import HorovodInternalError

hvd.init()
RANK, SIZE = hvd.rank(), hvd.size()
RANKS = range(SIZE)
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
SHAPES = [(), (0,), (3, 0), (17,), (5, 3, 2)]


def values(rank, shape=(4, 3), dtype=torch.float32):
    return ((torch.arange(math.prod(shape)) + rank) % 4 + 1).view(shape).to(dtype)


def everyones(*arguments):
    return torch.stack([values(rank, *arguments) for rank in RANKS])


def check_allreduce_of_every_dtype_shape_and_form():
    for dtype, shape in itertools.product(INTEGERS + FLOATS, SHAPES):
        own, every = values(RANK, shape, dtype), everyones(shape, torch.float64)
        expected = {hvd.Sum: every.sum(0), hvd.Average: every.mean(0), hvd.Product: every.prod(0)}
        for op, result in (expected | {hvd.Min: every.amin(0), hvd.Max: every.amax(0)}).items():
            result, changed, other = result.to(dtype), own.clone(), own.clone()
            tolerance = 2 * torch.finfo(dtype).eps if dtype in FLOATS else 0
            same(hvd.allreduce(own, op=op), result, tolerance)
            same(hvd.synchronize(hvd.allreduce_async(own, op=op)), result, tolerance)
            assert hvd.allreduce_(changed, op=op) is changed
            assert hvd.synchronize(hvd.allreduce_async_(other, op=op)) is other
            same([changed, other], [result] * 2, tolerance)
        same(own, values(RANK, shape, dtype))
    same(hvd.allreduce(torch.tensor([RANK == 0, False]), op=hvd.Max), torch.tensor([True, False]))
    same(hvd.allreduce(torch.tensor([1 + 2j]), op=hvd.Sum), torch.tensor([1 + 2j]) * SIZE)


def check_layouts():
    image = (2, 3, 4, 5)
    views = [
        lambda one: one.transpose(0, 2),
        lambda one: one[:, ::2],
        lambda one: one.contiguous(memory_format=torch.channels_last),
        # The ranks need not agree in it.
        lambda one: one.contiguous(memory_format=torch.channels_last) if RANK else one,
    ]
    for view in views:
        own, total = view(values(RANK, image)), view(everyones(image).sum(0))
        same(hvd.allreduce(own, op=hvd.Sum), total)
        same(hvd.allgather(own), torch.cat([view(values(rank, image)) for rank in RANKS]))
        strides = own.stride()
        same(hvd.allreduce_(own, op=hvd.Sum), total)
        same(hvd.broadcast_(view(values(RANK, image)), SIZE - 1), view(values(SIZE - 1, image)))
        assert own.stride() == strides
    same(hvd.allreduce(torch.ones(1).expand(5), op=hvd.Sum), torch.full([5], float(SIZE)))


def check_sparse():
    def own(rank):
        return torch.sparse_coo_tensor([[0, rank + 1, 0]], values(rank, (3, 2)), (9, 2), check_invariants=True)

    total = sum(own(rank).to_dense() for rank in RANKS)
    result = hvd.sparse_allreduce_async(own(RANK), "sparse", hvd.Sum)()
    assert result.is_sparse
    same(result.to_dense(), total)
    same(hvd.allreduce(own(RANK)).to_dense(), total / SIZE, 1e-6)


def check_scaling_and_compression():
    same(hvd.allreduce(values(RANK), op=hvd.Sum, prescale_factor=0.5, postscale_factor=4), everyones().sum(0) * 2)
    for scale in (1e-9, 1, 1e9):
        result = hvd.allreduce(values(RANK) * scale, compression=hvd.Compression.fp16)
        same(result / scale, everyones().mean(0), 2e-3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        same(hvd.allreduce(values(RANK), average=False), everyones().sum(0))
    assert caught[0].category is DeprecationWarning


def check_groups():
    dtypes = [torch.float32, torch.int64, torch.float16]
    own = [values(RANK, (SIZE, 2), dtype) for dtype in dtypes]
    totals = [everyones((SIZE, 2), dtype).sum(0).to(dtype) for dtype in dtypes]
    same(hvd.grouped_allreduce(own, op=hvd.Sum), totals)
    same(hvd.grouped_allreduce_([one.clone() for one in own], op=hvd.Sum, name="group"), totals)
    same(hvd.synchronize(hvd.grouped_allreduce_async(own, op=hvd.Sum)), totals)
    same(hvd.grouped_allgather(own, name="group"), [everyones((SIZE, 2), dtype).flatten(0, 1) for dtype in dtypes])
    same(hvd.grouped_reducescatter(own, op=hvd.Sum), [total[RANK : RANK + 1] for total in totals])


def check_names_match_in_any_order_and_thread():
    order = range(50) if RANK % 2 else reversed(range(50))
    handles = {index: hvd.allreduce_async(torch.tensor(index), name=str(index), op=hvd.Sum) for index in order}
    while not all(map(hvd.poll, handles.values())):
        pass
    assert all(hvd.synchronize(handle) == index * SIZE for index, handle in handles.items())

    results = {}

    def reduce(name):
        results[name] = sum(hvd.allreduce(torch.tensor(1), name=name, op=hvd.Sum) for _ in range(100))

    threads = [threading.Thread(target=reduce, args=[name]) for name in "abc"]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert results == dict.fromkeys("abc", 100 * SIZE)


def check_moving_collectives():
    for dtype in [torch.bool, torch.complex64, *INTEGERS, *FLOATS]:
        gathered = torch.cat([values(rank, (rank, 2), dtype) for rank in RANKS])
        same(hvd.allgather(values(RANK, (RANK, 2), dtype)), gathered)
        for shape in SHAPES:
            same(hvd.broadcast(values(RANK, shape, dtype), SIZE - 1), values(SIZE - 1, shape, dtype))
    same(hvd.alltoall(torch.arange(SIZE) + 10 * RANK), torch.arange(SIZE) * 10 + RANK)
    splits = torch.arange(SIZE, dtype=torch.int32)
    received, counts = hvd.alltoall(torch.full([int(splits.sum()), 2], RANK), splits)
    same(received, torch.arange(SIZE).repeat_interleave(RANK)[:, None].expand(-1, 2))
    same(counts, torch.full([SIZE], RANK, dtype=torch.int32))
    shape = (2 * SIZE + 1, 2)
    same(hvd.reducescatter(values(RANK, shape), op=hvd.Sum), everyones(shape).sum(0).tensor_split(SIZE)[RANK])


def check_gradients():
    def gradient(collective, rows=SIZE):
        own = torch.ones(rows, 2, requires_grad=True)
        result = collective(own)
        result.backward(torch.full_like(result, RANK + 1))
        return own.grad

    mean, ones = (SIZE + 1) / 2, torch.ones(SIZE, 2)
    by_rank = ones * torch.arange(1, SIZE + 1)[:, None]
    same(gradient(lambda own: hvd.allreduce(own, op=hvd.Sum)), ones * mean * SIZE)
    same(gradient(lambda own: hvd.grouped_allreduce([own, own])[1]), ones * mean)
    same(gradient(hvd.allgather, RANK + 1), torch.full([RANK + 1, 2], mean))
    same(gradient(lambda own: hvd.broadcast(own, 0)), ones * mean * (RANK == 0))
    same(gradient(hvd.alltoall), by_rank)
    same(gradient(hvd.reducescatter), by_rank)


def check_objects():
    def own(rank):
        return {"rank": rank, "tensor": values(rank).t(), "function": lambda: rank}

    gathered = hvd.allgather_object(own(RANK))
    for rank, received in [*enumerate(gathered), (SIZE - 1, hvd.broadcast_object(own(RANK), SIZE - 1, "object"))]:
        assert received["rank"] == received["function"]() == rank
        same(received["tensor"], values(rank).t())


def check_join():
    for step in range(RANK):
        assert hvd.allreduce(torch.tensor(1), op=hvd.Sum, name=f"step {step}") == SIZE - 1 - step
    assert hvd.join() == SIZE - 1


def check_process_sets():
    if SIZE < 3:
        return
    ends, middle = hvd.add_process_set([SIZE - 1, 0]), hvd.add_process_set(hvd.ProcessSet([1]))
    assert (ends.size(), ends.included(), middle.process_set_id) == (2, RANK in (0, SIZE - 1), 2)
    if ends.included():
        assert ends.rank() == (RANK > 0)
        assert hvd.allreduce(torch.tensor(float(RANK)), process_set=ends) == (SIZE - 1) / 2
        assert hvd.broadcast_object(RANK, SIZE - 1, process_set=ends) == SIZE - 1
        hvd.barrier(ends)
    else:
        with raises(ValueError, f"rank {RANK} is not in"):
            hvd.allreduce(torch.ones(1), process_set=ends)
    with raises(ValueError, "duplicate"):
        hvd.add_process_set([1])
    with raises(ValueError, "gives the ranks"):
        hvd.add_process_set([RANK])
    assert hvd.remove_process_set(ends) and not hvd.remove_process_set(ends) and ends.size() is None
    assert hvd.remove_process_set(middle) and not hvd.remove_process_set(hvd.global_process_set)


def check_wrong_arguments_name_the_tensor_and_the_rank():
    wrong = [
        lambda: hvd.allreduce([1.0], name="loss"),
        lambda: hvd.allreduce(torch.ones(1), op=17, name="loss"),
        lambda: hvd.allreduce(torch.ones(1, device="meta"), name="loss"),
        lambda: hvd.allreduce(torch.ones(1, dtype=torch.bool), name="loss"),
        lambda: hvd.allreduce(torch.ones(1), prescale_factor="2x", name="loss"),
        lambda: hvd.allgather(torch.tensor(1), name="loss"),
        lambda: hvd.broadcast(torch.ones(1), SIZE, name="loss"),
        lambda: hvd.broadcast(torch.ones(1), -1, name="loss"),
        lambda: hvd.broadcast(torch.ones(1), "0", name="loss"),
        lambda: hvd.broadcast(torch.ones(1), 2**70, name="loss"),
        lambda: hvd.alltoall(torch.ones(1), [2] * SIZE, name="loss"),
        lambda: hvd.alltoall(torch.ones(1), torch.ones(SIZE), name="loss"),
    ]
    for call in wrong:
        with raises((TypeError, ValueError), "loss. on rank"):
            call()


def check_calls_that_differ():
    if SIZE == 1:
        return
    differing = [
        lambda: hvd.allreduce(torch.ones(1 + (RANK == 1)), name="loss"),
        lambda: hvd.allreduce(torch.ones((2, 3) if RANK == 1 else (3, 2)), name="loss"),
        lambda: hvd.allreduce(torch.ones(1, dtype=FLOATS[RANK == 1]), name="loss"),
        lambda: hvd.allgather(torch.ones(1, 1 + (RANK == 1)), name="loss"),
        lambda: hvd.broadcast(torch.ones(1), int(RANK == 1), name="loss"),
    ]
    for call in differing:
        with raises(HorovodInternalError, "loss.*rank 1"):
            call()
    if RANK == 0:
        first = hvd.allreduce_async(torch.ones(1), name="twice")
        with raises(ValueError, "twice"):
            hvd.allreduce_async(torch.ones(1), name="twice")
    hvd.barrier()
    assert hvd.synchronize(first if RANK == 0 else hvd.allreduce_async(torch.ones(1), name="twice")) == 1


def check_the_module():
    import hvdrun.torch

    assert hvd is hvdrun.torch and hvd.mpi_built() and hvd.gloo_built() and not hvd.rocm_built()
    assert hvd.mpi_enabled() != hvd.gloo_enabled()
    assert list(inspect.signature(hvd.allreduce).parameters)[:5] == ["tensor", "average", "name", "compression", "op"]


def check_a_second_init():
    hvd.shutdown()
    with raises(ValueError, "has not been initialized"):
        hvd.rank()
    first = hvd.ProcessSet([0])
    hvd.init(process_sets=[first] if SIZE > 1 else [])
    assert hvd.allreduce(torch.tensor(1), op=hvd.Sum) == SIZE and first.size() == (1 if SIZE > 1 else None)


run_checks(globals())
