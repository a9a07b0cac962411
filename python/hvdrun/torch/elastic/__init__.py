"""Training that goes on when ranks fail, leave or arrive."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from ..._errors import HorovodInternalError, HostsUpdatedInterrupt, PeerLostError, UsageError
from ..._marks import hook
from .. import _job
from .._gradients import GradientReducer
from ..functions import allgather_object
from ._commits import Commits
from .sampler import ElasticSampler
from .state import ObjectState, State, TorchState

__all__ = ["ElasticSampler", "ObjectState", "State", "TorchState", "run"]

Result = TypeVar("Result")


def run(func: Callable[..., Result]) -> Callable[..., Result]:
    """Decorates a function whose first argument is a State.

    It is called with rank 0's state. When the ranks change, the state goes back to the newest commit, and the function
    is called again. So it must go on from what the state says, and let exceptions pass.
    """

    @functools.wraps(func)
    def run_elastically(state: State, *args: Any, **kwargs: Any) -> Result:
        job = _job.current()
        if not job.is_whole:
            raise UsageError("hvd.elastic.run needs all ranks of the launcher, but hvd.init() was given a subset")
        commits = Commits(job.session)
        if commits.go_to_checkpoints and state._has_hidden_parts():
            raise UsageError(
                f"--checkpoint-dir cannot hold what {type(state).__name__}.save() saves. Give a TorchState objects "
                "with a state_dict() instead"
            )
        commits.begin(state._pack())
        state._commits = commits
        try:
            return run_generations(commits, state, lambda: func(state, *args, **kwargs))
        finally:
            state._commits = None
            commits.end()
            state._keep_last(commits)

    return run_elastically


def run_generations(commits: Commits, state: State, body: Callable[[], Result]) -> Result:
    has_state, must_rejoin = False, False
    while True:
        try:
            if must_rejoin:
                rejoin(commits)
            packed, has_changed = commits.resume()
            if state._has_hidden_parts():
                sync_hidden_parts(state, has_state, has_changed)
            state._unpack(packed)
            has_state = True
            if has_changed:
                state.on_reset()
            result = body()
            commits.finish()
            return result
        except HostsUpdatedInterrupt:
            pass
        except PeerLostError:
            if not commits.can_recover():
                raise
        must_rejoin = True


def rejoin(commits: Commits) -> None:
    for reducer in list(GradientReducer.all):
        reducer.drop_gradients()
    for give_up in _job.before_leaving:
        give_up()
    commits.rejoin()
    _job.current().forget_sets()
    if marks := hook():
        marks.rank_changed(_job.rank())


def sync_hidden_parts(state: State, has_state: bool, has_changed: bool) -> None:
    """Survivors keep their order, so rank 0 is one if any is."""
    if has_changed and not allgather_object(has_state, "hvd.elastic.survivors")[0]:
        raise HorovodInternalError(
            f"no process has kept what {type(state).__name__}.save() saves, so training cannot go on. A TorchState's "
            "attributes and handlers would survive a restart of all ranks"
        )
    if has_state:
        state.restore()
    state.sync()
    state.save()
