"""Finds a script's steps, and for a profile or a timeline their phases."""

from __future__ import annotations

import sys
import threading
from collections.abc import Mapping
from typing import Any

from .calls import Calls
from .pages import ROLE_READING, ROLE_SECTION
from .recorder import OpenSpan, Recorder
from .safety import contained
from .steps import Steps, Wait
from .wrapping import Function, Wrappers


def batch_size(torch: Any, batch: Any, depth: int = 3) -> int:
    """The first dimension of its first tensor."""
    if isinstance(batch, torch.Tensor):
        return int(batch.size(0)) if batch.dim() else 0
    items = batch.values() if isinstance(batch, Mapping) else batch if isinstance(batch, (list, tuple)) else ()
    return next(filter(None, (batch_size(torch, item, depth - 1) for item in items)), 0) if depth else 0


class Phases:
    """Reading data, and the forward pass; it also times the other phases. Only with a recorder."""

    def __init__(self, torch: Any, steps: Steps, recorder: Recorder, wrappers: Wrappers) -> None:
        self._torch, self._steps, self._recorder = torch, steps, recorder
        self._has_loader = False
        self.counts_inputs = True  # Of the next forward pass, since the loss can be a module too.
        loaders = torch.utils.data.dataloader
        wrappers.around(loaders.DataLoader, "__iter__", self._read)
        wrappers.around(loaders._BaseDataLoaderIter, "__next__", self._read)
        self._call_module = wrappers.around(torch.nn.Module, "__call__", self._forward)

    def synchronize(self) -> bool:
        """A GPU runs behind the program. Returns whether there was one to wait for."""
        cuda = self._torch.cuda
        if not cuda.is_initialized() or cuda.is_current_stream_capturing():
            return False
        cuda.current_stream().synchronize()
        return True

    @contained
    def begin(self, phase: str) -> OpenSpan | None:
        # A data set's transforms, and activations that are computed again, are no forward pass.
        activity = self._recorder.activity
        if threading.get_ident() != self._steps.thread or activity not in ("", "optimizer") or activity == phase:
            return None
        if phase == "reading":
            return self._recorder.begin(ROLE_READING, "DataLoader", phase)
        return self._recorder.begin(ROLE_SECTION, phase, phase)

    def end(self, span: OpenSpan | None) -> None:
        if span:
            try:
                if span.total != "reading":
                    self.synchronize()
            finally:
                contained(self._recorder.end)(span)

    @contained
    def _count(self, batch: Any, is_from_loader: bool) -> None:
        self._has_loader |= is_from_loader
        if self._torch.is_grad_enabled() and (is_from_loader or (self.counts_inputs and not self._has_loader)):
            self._steps.samples += batch_size(self._torch, batch)
            self.counts_inputs = False

    def _read(self, original: Function, owner: Any) -> Any:
        span = self.begin("reading")
        try:
            result = original(owner)
        finally:
            self.end(span)
        if span and original.__name__ == "__next__":
            self._count(result, True)
        return result

    def _forward(self, original: Function, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        modules = self._torch.nn.Module
        span = self.begin("forward") if modules.__call__ is self._call_module else None
        if not span:
            return original(module, *args, **kwargs)
        self._count([*args, *kwargs.values()], False)
        # The modules within, and the compiler, see PyTorch as it is.
        modules.__call__ = original
        try:
            return original(module, *args, **kwargs)
        finally:
            modules.__call__ = self._call_module
            self.end(span)


class Training:
    """An optimizer's step is a step."""

    def __init__(self, torch: Any, steps: Steps, calls: Calls, phases: Phases | None, wrappers: Wrappers) -> None:
        self._torch, self._steps, self._calls, self._phases = torch, steps, calls, phases
        self._queue_callback = torch.autograd.Variable._execution_engine.queue_callback
        self._in_step = False
        self._in_backward = False
        self._has_stepped_within = False
        wrappers.around(torch.autograd, "_engine_run_backward", self._backward)
        # Each class of optimizers has its step() wrapped by this, when its first instance is made.
        optimizers = torch.optim.Optimizer
        add_profiling = optimizers.profile_hook_step
        wrappers.replace(
            optimizers, "profile_hook_step", staticmethod(lambda step: wrappers.wrap(add_profiling(step), self._step))
        )

    def _step(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        # An optimizer can be made of others, or run for each parameter within the backward pass.
        if self._in_step or self._in_backward:
            self._has_stepped_within = not self._in_step
            return original(*args, **kwargs)
        span = self._phases.begin("optimizer") if self._phases else None
        self._in_step = True
        try:
            result = original(*args, **kwargs)
        finally:
            self._in_step = False
            if self._phases:
                self._phases.end(span)
        self._end_step()
        return result

    @contained
    def _end_step(self) -> None:
        if not self._steps.are_marked:
            self._steps.end()

    def _backward(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if self._in_backward or not kwargs.get("accumulate_grad") or threading.get_ident() != self._steps.thread:
            return original(*args, **kwargs)
        self._in_backward, self._calls.unwaited_since = True, 0
        try:
            if self._phases:
                result = self._timed_backward(self._phases, original, args, kwargs)
            else:
                self._calls.is_in_backward = True
                result = original(*args, **kwargs)
        finally:
            self._in_backward = self._calls.is_in_backward = False
        self._calls.end_backward()
        if not self._phases:
            # DDP has little to do after its last all_reduce but to wait. Finding out how little costs too much.
            self._steps.add_wait_since(self._calls.unwaited_since)
        if self._has_stepped_within:
            self._has_stepped_within = False
            self._end_step()
        return result

    def _timed_backward(self, phases: Phases, original: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        waits: list[Wait | None] = []
        span = phases.begin("backward")
        handle = self._watch_end(phases, args, waits)
        try:
            result = original(*args, **kwargs)
            phases.counts_inputs = True
            phases.synchronize()
            return result
        finally:
            if handle:
                handle.remove()
            for wait in waits:
                self._steps.end_wait(wait)
            phases.end(span)

    @contained
    def _watch_end(self, phases: Phases, args: tuple[Any, ...], waits: list[Wait | None]) -> Any:
        """DDP waits for its gradients in a callback at the pass's end. One that is queued earlier runs before it."""
        node = getattr(args[0][0], "grad_fn", None) if args and args[0] else None
        # Compiled autograd would take the hook into its graph.
        is_compiled = getattr(sys.modules.get("torch._dynamo.compiled_autograd"), "compiled_autograd_enabled", False)
        if node is None or is_compiled or not self._torch.distributed.is_initialized():
            return None

        def has_computed() -> None:
            kind = self._calls.settle()
            if phases.synchronize() or kind:
                waits.append(self._steps.begin_wait(kind or "gradients", from_any_thread=True))

        return node.register_prehook(lambda gradients: self._queue_callback(has_computed))
