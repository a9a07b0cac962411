"""State that outlives a torch.distributed script's ranks, and its job. PyTorch is imported only by the calls."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any


class State:
    """What resume() returns. Its attributes are the values that were passed to that."""

    def __init__(self, values: dict[str, Any]) -> None:
        from .torch._resume import run

        if taken := [name for name in values if name == "commit" or name.startswith("_")]:
            raise ValueError(f"hvdrun.resume cannot take a value named {taken[0]!r}")
        vars(self).update(_values=values, _run=run.Run(values) if run.is_rank_of_job() else None)

    def commit(self) -> None:
        """Saves the state. Call it on every rank, between steps. If the job is to resize, the process ends here."""
        if self._run:
            self._run.commit()

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["_values"][name]
        except KeyError:
            raise AttributeError(f"the state has no {name!r}; pass it to hvdrun.resume") from None

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._values:
            raise AttributeError(f"{name!r} would not be committed; pass it to hvdrun.resume")
        self._values[name] = value


def resume(**values: Any) -> State:
    """Loads the job's newest commit, if there is one. Call it once, on every rank, before the first step.

    Objects with state_dict() and load_state_dict() are loaded in place. Other values are replaced in the result.
    """
    return State(values)


def load_checkpoint(directory: str | os.PathLike[str], rank: int = 0) -> dict[str, Any]:
    """The newest whole checkpoint of a --checkpoint-dir, or one checkpoint in it: each object's state_dict, by name.

    Tensors are on the CPU, and shards are joined. Whatever else differed between the ranks is that of `rank`.
    """
    from .torch._resume import checkpoint

    return checkpoint.load(Path(directory), rank)
