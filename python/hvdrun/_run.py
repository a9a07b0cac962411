"""hvdrun.run: a Python function as a job.

The function goes to the ranks in environment variables, or if it is large through rank 0's stdin. Results and
exceptions come back as marked lines of their stdout. So the hosts need no shared file system, and no port is opened.
"""

from __future__ import annotations

import base64
import contextlib
import functools
import json
import os
import pickle
import secrets
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, TypeVar

from ._install import prefix

Result = TypeVar("Result")
PathLike = str | os.PathLike[str]

VARIABLE_BYTES = 100_000
MAX_BYTES_IN_VARIABLES = 6 * VARIABLE_BYTES


class RankError(RuntimeError):
    """The job has failed. Where a rank has raised an exception, this is of that one's type too."""

    status: int
    rank: int | None


def failure(status: int, rank: int | None, outcome: bytes | None, report: str) -> RankError:
    error = RankError(f"the job ended with status {status}: {report}")
    if outcome:
        text, pickled = pickle.loads(outcome)
        error = RankError(f"rank {rank} raised an exception:\n{text}")
        # Not every exception can be unpickled, or be a base.
        with contextlib.suppress(Exception):
            error.__cause__ = cause = pickle.loads(pickled)
            both = type(type(cause).__name__, (RankError, type(cause)), {"__str__": RankError.__str__})
            both.__init__ = RankError.__init__  # type: ignore[misc]
            error = both(*error.args)
            error.__cause__ = cause
    error.status, error.rank = status, rank
    return error


class Output:
    """Passes the ranks' output on, and keeps their marked lines."""

    def __init__(self, marker: str) -> None:
        self._marker = marker.encode()
        self._parts: dict[bytes, list[bytes]] = {}
        self.results: dict[int, bytes] = {}
        self.errors: dict[int, bytes] = {}
        self.last_message = ""

    def read_stdout(self, stream: IO[bytes]) -> None:
        for line in stream:
            before, marker, marked = line.partition(self._marker)
            if not marker or not before.endswith(b"<stdout>:"):
                print(before.decode(errors="replace").removesuffix("\n"), flush=True)
            if not marker:
                continue
            writer, kind, rest = marked.split()
            if kind == b"part":
                self._parts.setdefault(writer, []).append(base64.b64decode(rest))
            else:
                (self.results if kind == b"result" else self.errors)[int(rest)] = b"".join(self._parts.pop(writer))

    def read_stderr(self, stream: IO[bytes]) -> None:
        for line in stream:
            text = line.decode(errors="replace")
            print(text, end="", file=sys.stderr, flush=True)
            if text.startswith("hvdrun: "):
                self.last_message = text.removeprefix("hvdrun: ").strip()


def flags_of(options: Mapping[str, object]) -> list[str]:
    flags = []
    for flag, value in options.items():
        if isinstance(value, tuple):
            flags += [flag, *map(str, value)]
        elif value is not None and value is not False:
            flags.append(flag if value is True else f"{flag}={value}")
    return flags


def launch(flags: list[str], python: PathLike, call: bytes, size: int | None) -> list[Any]:
    """An elastic job has no size."""
    marker, encoded = secrets.token_hex(16), base64.b64encode(call).decode()
    variables = {"HVD_RUN_MARKER": marker}
    fits = len(encoded) <= MAX_BYTES_IN_VARIABLES
    if not fits and size is None:
        raise ValueError(
            f"in an elastic job, the function and its arguments can have {MAX_BYTES_IN_VARIABLES * 3 // 4} bytes when "
            f"pickled and compressed, not {len(call)}. Let the function load its data"
        )
    for part, start in enumerate(range(0, len(encoded) if fits else 0, VARIABLE_BYTES)):
        variables[f"HVD_RUN_CALL_{part}"] = encoded[start : start + VARIABLE_BYTES]
    output = Output(marker)
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile() as stdin:
        stdin.write(b"" if fits else call)
        stdin.seek(0)
        events = Path(directory, "events")
        worker = [os.fspath(python), "-m", "hvdrun._run_worker"]
        command = [str(prefix() / "bin/hvdrun"), *flags, f"--events={events}", *worker]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=stdin, stdout=pipe, stderr=pipe, env=os.environ | variables) as job:
            errors = threading.Thread(target=output.read_stderr, args=(job.stderr,))
            errors.start()
            assert job.stdout
            try:
                output.read_stdout(job.stdout)
            except BaseException:
                job.terminate()
                output.read_stdout(job.stdout)
                raise
            finally:
                errors.join()
        records = map(json.loads, events.read_text().splitlines() if events.exists() else ())
        blamed = [record["culprits"][0] for record in records if record["event"] == "failure" and record["culprits"]]
    if job.returncode != 0:
        rank = blamed[-1] if blamed else None
        raise failure(job.returncode, rank, output.errors.get(rank) if rank is not None else None, output.last_message)
    if missing := [rank for rank in range(size or max(output.results, default=0) + 1) if rank not in output.results]:
        raise failure(0, missing[0], None, f"rank {missing[0]} exited before its function returned")
    return [pickle.loads(output.results[rank]) for rank in sorted(output.results)]


def run(
    func: Callable[..., Result],
    args: Iterable[object] = (),
    kwargs: Mapping[str, object] | None = None,
    num_proc: int | None = None,
    min_num_proc: int | None = None,
    max_num_proc: int | None = None,
    slots: int | None = None,
    reset_limit: int | None = None,
    cooldown_range: Sequence[int] | None = None,
    hosts: str | None = None,
    hostfile: PathLike | None = None,
    host_discovery_script: PathLike | None = None,
    start_timeout: float | None = None,
    ssh_port: int | None = None,
    ssh_identity_file: PathLike | None = None,
    disable_cache: bool | None = None,
    output_filename: PathLike | None = None,
    verbose: bool | int | None = None,
    use_gloo: bool | None = None,
    use_mpi: bool | None = None,
    mpi_args: str | None = None,
    network_interface: str | None = None,
    network_interfaces: Iterable[str] | None = None,
    executable: PathLike | None = None,
    np: int | None = None,
    min_np: int | None = None,
    max_np: int | None = None,
) -> list[Result]:
    """Calls `func` on every rank of a new job, and returns the results by rank. The arguments are horovod.run's.

    Raises a RuntimeError with the first failure's traceback.
    """
    from ._pickled_call import pickle_call

    if hosts is not None and hostfile is not None:
        raise ValueError("give hosts or a hostfile, not both")
    if use_gloo and use_mpi:
        raise ValueError("give use_gloo or use_mpi, not both")
    size = next(count for count in (np, num_proc, min_np, min_num_proc, 1) if count is not None)
    options = {
        "--num-proc": size,
        "--min-np": min_num_proc if min_np is None else min_np,
        "--max-np": max_num_proc if max_np is None else max_np,
        "--slots-per-host": slots,
        "--reset-limit": reset_limit,
        "--blacklist-cooldown-range": cooldown_range and tuple(cooldown_range),
        "--hosts": hosts,
        "--hostfile": hostfile,
        "--host-discovery-script": host_discovery_script,
        "--start-timeout": start_timeout,
        "--ssh-port": ssh_port,
        "--ssh-identity-file": ssh_identity_file,
        "--disable-cache": bool(disable_cache),
        "--output-filename": output_filename,
        "--verbose": bool(verbose),
        "--gloo": bool(use_gloo),
        "--mpi": bool(use_mpi),
        "--mpi-args": mpi_args,
        "--network-interfaces": network_interface or ",".join(network_interfaces or ()) or None,
    }
    is_elastic = any(options[flag] is not None for flag in ("--min-np", "--max-np", "--host-discovery-script"))
    call = pickle_call(functools.partial(func, *args, **kwargs or {}))
    return launch(flags_of(options), executable or sys.executable, call, None if is_elastic else size)
