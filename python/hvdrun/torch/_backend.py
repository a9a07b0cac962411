"""torch.distributed's backend "hvd"."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import timedelta
from time import monotonic_ns
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._errors import UsageError
from .._native import libhvd
from .._sessions import is_failing
from ._call import Call
from ._groups import Group
from ._tensors import copy_result
from ._work import Work, Works, is_called_by_reducer

Kind = libhvd.Kind
ANY_RANK = -1
# The monitored barriers take turns with the highest tags.
BARRIER_TAGS = range((1 << 20) - 1024, 1 << 20)


def only(tensors: Sequence[Any]) -> Any:
    if len(tensors) != 1:
        raise UsageError(f"it takes one tensor from each rank, not {len(tensors)}")
    return tensors[0]


class Backend(torch._C._distributed_c10d.Backend):
    def __init__(self, options: Any, gpu_through_host: bool) -> None:
        super().__init__(options.group_rank, options.group_size)
        self._group: Group | None = Group(options)
        self._communicator, self.is_supervised = self._group.communicator, self._group.is_supervised
        self._gpu_through_host = gpu_through_host
        self._works = Works(options.group_id, options.timeout.total_seconds(), self.is_supervised)
        self._coalesced: list[Work] | None = None
        self._monitored_barriers = 0

    def getBackendName(self) -> str:
        return "hvd"

    def _run(self, kind: str, options: Any, outputs: list[Tensor], start: Callable[[Call], object]) -> Work:
        """Without options, it is a message."""
        works = self._works
        works.finish_hook()
        began = monotonic_ns()
        is_blocking = options is not None and not options.asyncOp and self._coalesced is None
        call = Call(self._communicator, is_blocking, self._gpu_through_host)
        try:
            if self._group is None:
                raise UsageError("its process group has been destroyed")
            start(call)
        except UsageError as error:
            raise UsageError(f"{kind} on rank {self.rank()}: {str(error).removeprefix(f'{kind}: ')}") from None
        timeout = works.timeout
        if options is not None:
            works.sequence += 1
            if (own := options.timeout.total_seconds()) > 0:
                timeout = own
        finish, sequence = call.finish if call.after else None, 0 if options is None else works.sequence
        work = Work(works, kind, call.handles, outputs, finish, began, timeout, sequence, call.on_gpu)
        if is_blocking:
            try:
                if not work.wait_since(began, timeout):
                    work.time_out()
            except BaseException:
                work.give_up("it was interrupted")
                raise
            work.wait()
            return work
        works.keep(work)
        if self._coalesced is not None:
            self._coalesced.append(work)
        return work

    def allreduce(self, tensors: list[Tensor], options: Any) -> Work:
        tensor = only(tensors)
        if tensor.is_sparse:
            work = self._run("all_reduce", options, tensors, lambda call: call.reduce_sparse(tensor, options.reduceOp))
        else:
            work = self._run(
                "all_reduce",
                options,
                tensors,
                lambda call: call.reduce(Kind.allreduce, call.written(tensor), None, options.reduceOp),
            )
        # The reducer waits for the future in a later callback, where it would see no signal, and hvdrun no wait.
        if options.asyncOp and is_called_by_reducer():
            torch.autograd.Variable._execution_engine.queue_callback(work.wait)
        return work

    allreduce_sparse = allreduce

    def allreduce_coalesced(self, tensors: list[Tensor], options: Any) -> Work:
        def start(call: Call) -> None:
            for tensor in tensors:
                call.reduce(Kind.allreduce, call.written(tensor), None, options.reduceOp)

        return self._run("all_reduce", options, tensors, start)

    def reduce(self, tensors: list[Tensor], options: Any) -> Work:
        def start(call: Call) -> None:
            call.reduce(Kind.reduce, call.written(only(tensors)), None, options.reduceOp, options.rootRank)

        return self._run("reduce", options, tensors, start)

    def broadcast(self, tensors: list[Tensor], options: Any) -> Work:
        def start(call: Call) -> None:
            own = (call.read if self.rank() == options.rootRank else call.written)(only(tensors))
            call.submit(Kind.broadcast, own, rank=options.rootRank)

        return self._run("broadcast", options, tensors, start)

    def allgather(self, outputs: list[list[Tensor]], inputs: list[Tensor], options: Any) -> Work:
        def start(call: Call) -> None:
            call.submit(Kind.allgather, call.read(only(inputs)), call.written_in_parts(only(outputs)))

        return self._run("all_gather", options, outputs[0], start)

    def allgather_coalesced(self, outputs: list[list[Tensor]], inputs: list[Tensor], options: Any) -> Work:
        def start(call: Call) -> None:
            for index, tensor in enumerate(inputs):
                call.submit(Kind.allgather, call.read(tensor), call.written_in_parts([one[index] for one in outputs]))

        return self._run("all_gather", options, [tensor for one in outputs for tensor in one], start)

    def all_gather_single(self, output: Tensor, tensor: Tensor, options: Any) -> Work:
        return self.all_gather_single_coalesced([output], [tensor], options)

    def all_gather_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], options: Any) -> Work:
        def start(call: Call) -> None:
            for output, tensor in zip(outputs, inputs, strict=True):
                call.submit(Kind.allgather, call.read(tensor), call.written(output))

        return self._run("all_gather", options, outputs, start)

    def gather(self, outputs: list[list[Tensor]], inputs: list[Tensor], options: Any) -> Work:
        is_root = self.rank() == options.rootRank

        def start(call: Call) -> None:
            whole = call.written_in_parts(only(outputs)) if is_root else None
            call.submit(Kind.gather, call.read(only(inputs)), whole, rank=options.rootRank)

        return self._run("gather", options, outputs[0] if is_root and outputs else [], start)

    def gather_single(self, output: Tensor, tensor: Tensor, options: Any) -> Work:
        def start(call: Call) -> None:
            whole = call.written(output) if self.rank() == options.rootRank else None
            call.submit(Kind.gather, call.read(tensor), whole, rank=options.rootRank)

        return self._run("gather", options, [output], start)

    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], options: Any) -> Work:
        def start(call: Call) -> None:
            parts = only(inputs) if self.rank() == options.rootRank else []
            whole, splits = call.joined(parts) if parts else None, [part.numel() for part in parts]
            call.submit(Kind.scatter, whole, call.written(only(outputs)), rank=options.rootRank, splits=splits)

        return self._run("scatter", options, outputs, start)

    def reduce_scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], options: Any) -> Work:
        def start(call: Call) -> None:
            parts, output = only(inputs), only(outputs)
            whole, sizes = call.joined(parts), [part.numel() for part in parts]
            if len(set(sizes)) == 1:
                call.reduce(Kind.reducescatter, whole, call.written(output), options.reduceOp)
                return
            for root, part in enumerate(whole.split(sizes)):
                call.reduce(Kind.reduce, part, None, options.reduceOp, root)
            call.after.append(lambda: copy_result(whole.split(sizes)[self.rank()], output))

        return self._run("reduce_scatter", options, outputs, start)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, options: Any) -> Work:
        return self.reduce_scatter_single_coalesced([output], [tensor], options)

    def reduce_scatter_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], options: Any) -> Work:
        def start(call: Call) -> None:
            for output, tensor in zip(outputs, inputs, strict=True):
                if tensor.numel() != output.numel() * self.size():
                    raise UsageError(f"its input has {tensor.numel()} elements, not {self.size()} x {output.numel()}")
                call.reduce(Kind.reducescatter, call.read(tensor), call.written(output), options.reduceOp)

        return self._run("reduce_scatter", options, outputs, start)

    def _elements_by_rank(self, tensor: Tensor, splits: list[int]) -> list[int]:
        rows = len(tensor) if tensor.dim() else 1
        splits = splits or [rows // self.size()] * self.size()
        if len(splits) != self.size() or sum(splits) != rows or min(splits) < 0:
            raise UsageError(f"the splits {splits} do not divide {rows} rows among {self.size()} ranks")
        return [split * tensor.shape[1:].numel() for split in splits]

    def all_to_all_single(
        self, output: Tensor, tensor: Tensor, received: list[int], sent: list[int], options: Any
    ) -> Work:
        def start(call: Call) -> None:
            call.expect_splits(0, self._elements_by_rank(output, received))
            call.submit(
                Kind.alltoall, call.read(tensor), call.written(output), splits=self._elements_by_rank(tensor, sent)
            )

        return self._run("all_to_all", options, [output], start)

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], options: Any) -> Work:
        def start(call: Call) -> None:
            splits = [tensor.numel() for tensor in inputs]
            call.submit(Kind.alltoall, call.joined(inputs), call.written_in_parts(outputs), splits=splits)

        return self._run("all_to_all", options, outputs, start)

    def barrier(self, options: Any) -> Work:
        """As on Gloo and NCCL, the earlier collectives have their results by its end."""

        def start(call: Call) -> None:
            call.after += [work.wait_for_end for work in list(self._works.pending) if work.sequence]
            call.after.append(self._works.wait_for_gpu)
            call.submit(Kind.barrier, None)

        return self._run("barrier", options, [], start)

    def send(self, tensors: list[Tensor], to: int, tag: int) -> Work:
        return self._run(
            f"send to rank {to}",
            None,
            tensors,
            lambda call: call.submit(Kind.send, call.read(only(tensors)), rank=to, tag=tag),
        )

    def recv(self, tensors: list[Tensor], source: int, tag: int) -> Work:
        def start(call: Call) -> None:
            call.submit(Kind.recv, None, call.written(only(tensors)), rank=source, tag=tag)

        return self._run("recv" if source == ANY_RANK else f"recv from rank {source}", None, tensors, start)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work:
        return self.recv(tensors, ANY_RANK, tag)

    def monitored_barrier(self, options: Any, wait_all_ranks: bool) -> None:
        """Rank 0 hears from each of the others, and names those that do not come in time."""
        began, tag = monotonic_ns(), BARRIER_TAGS[self._monitored_barriers % len(BARRIER_TAGS)]
        self._monitored_barriers += 1
        limit = own if (own := options.timeout.total_seconds()) > 0 else self._works.timeout
        peers, nothing = range(1, self.size()) if self.rank() == 0 else [0], [torch.empty(0, device="cpu")]
        for transfer in (self.recv, self.send) if self.rank() == 0 else (self.send, self.recv):
            started = {peer: transfer(nothing, peer, tag) for peer in peers}
            # Rank 0's time runs out first.
            own_limit = limit if self.rank() == 0 else 2 * limit
            missing = [
                peer for peer, work in started.items() if not work.wait_since(began, own_limit) or work.exception()
            ]
            for work in started.values():
                work.give_up("the barrier has timed out")
            if missing:
                self._works.has_failed = True
                ranks = ", ".join(map(str, missing if wait_all_ranks else missing[:1]))
                raise dist.DistBackendError(f"Ranks {ranks} failed to pass monitored_barrier in {limit * 1000:.0f} ms")

    def start_coalescing(self) -> None:
        self._coalesced = []

    def end_coalescing(self) -> Work:
        parts, self._coalesced = self._coalesced or [], None
        handles = [handle for part in parts for handle in part.handles]
        outputs = [output for part in parts for output in part.result()]

        def finish() -> None:
            for part in parts:
                part.wait()

        works, on_gpu = self._works, [tensor for part in parts for tensor in part.on_gpu]
        return Work(works, "a batch of operations", handles, outputs, finish, monotonic_ns(), works.timeout, 0, on_gpu)

    def _get_sequence_number_for_group(self) -> int:
        return self._works.sequence

    def _set_sequence_number_for_group(self) -> None:
        """It begins at 0 on all ranks."""

    def set_timeout(self, timeout: timedelta) -> None:
        self._works.timeout = timeout.total_seconds()

    def shutdown(self) -> None:
        if self._group is None or not self._group.shared.is_own:
            return
        try:
            self._works.close(waits=not is_failing())
        finally:
            group, self._group = self._group, None
            group.close(self._works.has_failed)

    def abort(self) -> None:
        self._works.has_failed = True
        self.shutdown()


def create(options: Any, backend_options: object, gpu_through_host: bool = False) -> Backend:
    if torch.__version__ < (2, 16):
        raise RuntimeError(f'the backend "hvd" needs PyTorch 2.16 or newer, not {torch.__version__}')
    return Backend(options, gpu_through_host)


def register() -> None:
    """PyTorch calls this, through the package's entry point, when a program first asks for the backend."""
    dist.Backend.register_backend("hvd", create, extended_api=True, devices=["cpu", "cuda"])
