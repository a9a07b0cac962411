"""Samples a few steps with PyTorch's profiler, for --profile-operators."""

from __future__ import annotations

from typing import Any

from .pages import ROLE_OPERATOR
from .recorder import Recorder

WARM_UP_STEPS = 3


class OperatorProfile:
    def __init__(self, torch: Any, recorder: Recorder, steps: int) -> None:
        self._torch, self._recorder, self._wanted = torch, recorder, steps
        self._profiler: Any = None

    def step_ended(self, number: int) -> None:
        if self._profiler:
            self._recorder.page.operator_steps += 1
            if self._recorder.page.operator_steps == self._wanted:
                self.finish()
        # The program's own profiler has the right of way.
        elif number == WARM_UP_STEPS and not self._torch.autograd._profiler_enabled():
            self._profiler = self._torch.autograd.profiler.profile(
                use_device="cuda" if self._torch.cuda.is_initialized() else None
            )
            self._profiler.__enter__()

    def finish(self) -> None:
        profiler, self._profiler = self._profiler, None
        if not profiler:
            return
        profiler.__exit__(None, None, None)
        for operator in profiler.key_averages():
            microseconds = operator.self_device_time_total if profiler.use_device else operator.self_cpu_time_total
            self._recorder.count(
                self._recorder.name(ROLE_OPERATOR, operator.key), operator.count, int(microseconds * 1e3)
            )
