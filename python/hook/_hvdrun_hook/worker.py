"""Connects this process to its agent, and puts the hook's parts together."""

from __future__ import annotations

import atexit
import functools
import os
import re
import sys
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from . import link, tracebacks
from .calls import Calls
from .collectives import Collectives
from .flight_recorder import FlightRecorder
from .group_hooks import GroupHooks
from .groups import GroupTable
from .kernels import Kernels
from .operators import OperatorProfile
from .pages import ProgressPage, TracePage, map_page
from .process_groups import ProcessGroups
from .recorder import Recorder
from .safety import contained, switch
from .sampler import Sampler
from .steps import Steps
from .store_wait import connect_promptly
from .training import Phases, Training
from .wrapping import Wrappers, hide_from_compiler

ARCHIVE = os.path.dirname(os.path.dirname(__file__))
OLDEST_PYTORCH, NEXT_MAJOR_PYTORCH = (2, 4), (3, 0)
# A script may take a few steps to warm up before it joins a process group.
STEPS_ALONE = 20
MAX_SOCKET_DIRECTORY_BYTES = 85
OTHER_WAYS_TO_COMMUNICATE = ("horovod", "hvdrun._libhvd", "mpi4py.MPI", "torch_xla")


def keep_sockets_in_job_directory() -> None:
    """A DataLoader worker that is stopped leaves its socket behind. The agent removes this directory."""
    directory = os.path.dirname(ARCHIVE)
    if len(os.fsencode(directory)) <= MAX_SOCKET_DIRECTORY_BYTES:
        sys.modules["multiprocessing"].current_process()._config.setdefault("tempdir", directory)


class Worker:
    def __init__(self, agent: link.Link) -> None:
        progress, dumps, *trace = agent.descriptors
        self._agent = agent
        self._page = map_page(ProgressPage, progress)
        self.recorder = Recorder(map_page(TracePage, trace[0]), agent.rank) if trace else None
        self.steps = Steps(self._page, self.recorder)
        self._sampler = Sampler(self._page.python, agent, self.steps)
        self._at_exit: list[Callable[[], object]] = [lambda: tracebacks.report_last(agent)]
        self._pid = os.getpid()
        self.groups: ProcessGroups | None = None
        switch.is_on, switch.on_error = True, self._turn_off
        os.register_at_fork(after_in_child=self._leave)
        atexit.register(self._exit)
        self._sampler.start(dumps)

    def _leave(self) -> None:
        switch.is_on = False
        self._agent.close()

    def _turn_off(self, error: Exception) -> None:
        self._agent.send(link.TURNED_OFF, link.text_field(f"{type(error).__name__}: {error}"))
        self._leave()

    def _exit(self) -> None:
        if os.getpid() != self._pid:
            return
        self._sampler.stop()
        for task in self._at_exit:
            contained(task)()
        # The timeline shows the step in which an exception has ended the program.
        if not hasattr(sys, "last_value"):
            self.steps.suspend()
        self._leave()

    @contained
    def watch_pytorch(self, torch: Any, after_import: dict[str, Callable[[], None]]) -> None:
        major, minor = map(int, re.findall(r"\d+", torch.__version__)[:2])
        if not OLDEST_PYTORCH <= (major, minor) < NEXT_MAJOR_PYTORCH:
            raise NotImplementedError(f"it does not know PyTorch {torch.__version__}")
        wrappers = Wrappers(torch)
        table = GroupTable(self._page, self._agent.size)
        groups = self.groups = ProcessGroups(torch, self._agent, table, wrappers)
        calls = Calls(table)
        collectives = Collectives(torch, groups, calls, self.steps, wrappers)
        if hasattr(torch.distributed.ProcessGroup, "register_pre_hook"):
            groups.listeners.append(lambda group, watched: GroupHooks(torch, group, watched, collectives, calls))
        else:
            groups.listeners.append(Kernels(torch, groups, collectives, calls).watch)
        flight_recorder = FlightRecorder(torch, (major, minor), groups)
        phases = Phases(torch, self.steps, self.recorder, wrappers) if self.recorder else None
        Training(torch, self.steps, calls, phases, wrappers)
        connect_promptly(wrappers)
        wrappers.install()
        after_import["torch._dynamo"] = contained(hide_from_compiler)
        if "torch._dynamo" in sys.modules:
            hide_from_compiler()
        tracebacks.show_equal_ones_once(self._agent)
        keep_sockets_in_job_directory()

        def sample(frames: dict[int, FrameType]) -> None:
            with table.lock:
                groups.update()
                calls.sample(frames)
                flight_recorder.sample((time.monotonic_ns() - self._page.last_step_ended) / 1e9)

        def check_company(steps: int) -> None:
            has_company = groups.has_joined or any(name in sys.modules for name in OTHER_WAYS_TO_COMMUNICATE)
            if steps > 0 and self._agent.size > 1 and not has_company and not self.steps.are_marked:
                self._agent.send(link.TRAINS_ALONE)

        self._sampler.listeners.append(sample)
        self.steps.listeners.append(lambda steps: check_company(steps) if steps == STEPS_ALONE else None)
        self._at_exit += [calls.settle, lambda: check_company(self._page.steps_done)]
        if self.recorder and self._agent.operator_steps:
            operators = OperatorProfile(torch, self.recorder, self._agent.operator_steps)
            self.steps.listeners.append(operators.step_ended)
            self._at_exit.append(operators.finish)


@functools.cache
def connect() -> Worker | None:
    """None if there is no agent to be had. From here on, this process's children do not get the hook."""
    path = [entry for entry in os.environ.get("PYTHONPATH", ARCHIVE).split(":") if entry != ARCHIVE]
    if path:
        os.environ["PYTHONPATH"] = ":".join(path)
    else:
        os.environ.pop("PYTHONPATH", None)
    try:
        return Worker(link.Link(os.path.join(os.path.dirname(ARCHIVE), "hook.socket"), int(os.environ["HVD_WORKER"])))
    except (OSError, KeyError, ValueError, RuntimeError):
        switch.is_on = False
        return None
