"""--standby: does a script's first imports, and forks the script's ranks on request.

usage: hvd_standby.py SCRIPT|-m MODULE [ARGUMENTS...], with a socket to the agent as stdin; see the agent's standby.hpp.
A rank from here must be what a new Python would be after those imports. Where that is in doubt, this refuses.
"""

from __future__ import annotations

import ast
import builtins
import ctypes
import importlib
import importlib.machinery
import os
import random
import re
import signal
import site
import socket
import sys
import sysconfig
import time
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PR_SET_PDEATHSIG, PR_SET_PTRACER = 1, 0x59616D61
# They join the job when they are imported, or keep their process's id.
LEFT_TO_THE_RANK = ("hvdrun", "horovod", "mpi4py")
# PyTorch imports this at a script's first optimizer or DDP model, which takes as long again.
LATER_IMPORT = "torch._dynamo"
NO_LATER_IMPORT = "HVD_STANDBY_NO_LATER_IMPORT"

Main = tuple[Any, dict[str, Any]]  # The code to run, and the namespace for it.


class ColdStart(Exception):
    """Says why."""


class Program:
    def __init__(self, arguments: list[str]) -> None:
        self.module = arguments[1] if arguments[0] == "-m" else None
        self.argv = ["-m", *arguments[2:]] if self.module else arguments
        if not getattr(sys.flags, "safe_path", False):
            sys.path[0] = os.getcwd() if self.module else os.path.dirname(os.path.realpath(arguments[0]))
        self.sources = list(self._sources_of(self.module)) if self.module else [Path.cwd() / arguments[0]]

    @staticmethod
    def _sources_of(module: str) -> Iterator[Path]:
        path = None
        for name in module.split("."):
            spec = importlib.machinery.PathFinder.find_spec(name, path)
            if spec is None:
                raise ColdStart(f"it cannot find the module {module}")
            path = list(spec.submodule_search_locations or [])
            yield from [Path(spec.origin)] if spec.origin else []
        yield from (Path(directory, "__main__.py") for directory in path or [])

    def first_imports(self) -> list[str]:
        """The statements up to the first that could change what a later import does, as the user's own code can."""
        found = []
        for statement in (one for source in self.sources for one in ast.parse(source.read_bytes()).body):
            if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
                continue
            if isinstance(statement, ast.Import):
                imports = [(alias.name, f"import {alias.name}") for alias in statement.names]
            elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
                imports = [(statement.module, ast.unparse(statement))]
            else:
                break
            for name, code in imports:
                package = name.partition(".")[0]
                if package in LEFT_TO_THE_RANK:
                    found += ["import torch"] if "torch" in name.split(".") else []
                elif is_installed(package):
                    found.append(code)
                else:
                    return found
        return found

    def assigns_any(self, variables: set[str]) -> bool:
        """To judge by the text of the modules beside it. A name that is not spelled out could be any."""
        names = "|".join(map(re.escape, variables))
        name = rf"""\s*(["']({names})["']|[^"'\s])"""
        pattern = re.compile(
            rf"environ\[{name}[^\n=]*\]\s*\+?=[^=]|(environ\.setdefault|putenv)\({name}|environ\s*(\.update|\|=)|dotenv"
        )
        directory = self.sources[0].parent
        files = [*self.sources, *directory.glob("*.py"), *directory.glob("*/*.py")]
        return any(pattern.search(file.read_text(errors="replace")) for file in files if file.is_file())

    def prepare_main(self) -> Main:
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(main).update(__builtins__=builtins, __annotations__={})
        sys.argv[:] = self.argv
        if self.module:
            return f"__import__('runpy')._run_module_as_main({self.module!r})", vars(main)
        path = str(self.sources[0])
        vars(main).update(__file__=path, __cached__=None)
        main.__loader__ = importlib.machinery.SourceFileLoader("__main__", path)
        return compile(self.sources[0].read_bytes(), path, "exec", dont_inherit=True), vars(main)


def is_installed(package: str) -> bool:
    spec = importlib.machinery.PathFinder.find_spec(package)
    if spec is None or spec.origin is None:
        return package in sys.builtin_module_names
    location = Path(spec.origin)
    homes = [sysconfig.get_path("stdlib"), site.getusersitepackages()]
    return any(map(location.is_relative_to, homes)) or not {"site-packages", "dist-packages"}.isdisjoint(location.parts)


def has_threads_after_a_fork() -> bool:
    """A pool that can be forked, as OpenBLAS's, ends its threads for that. OpenMP's would hang the rank."""
    if child := os.fork():
        os.waitpid(child, 0)
    else:
        os._exit(0)
    for _ in range(100):
        # A thread that has been joined is listed a moment longer.
        if len(os.listdir("/proc/self/task")) == 1:
            return False
        time.sleep(0.01)
    return True


def has_seeded_library() -> bool:
    """Left to themselves, PyTorch takes a seed of 64 random bits, and NumPy begins its state with one set bit."""
    torch, numpy_random = sys.modules.get("torch"), sys.modules.get("numpy.random")
    return bool(
        (torch and torch.initial_seed() < 1 << 32) or (numpy_random and numpy_random.get_state()[1][0] != 1 << 31)
    )


def import_and_watch(statements: list[str]) -> set[str]:
    """Returns the environment variables that they have read. Raises ColdStart if they leave what a fork cannot copy."""
    names: set[str] = set()
    environ_type: Any = type(os.environ)
    read = environ_type.__getitem__
    environ_type.__getitem__ = lambda environ, name: names.add(os.fsdecode(name)) or read(environ, name)  # type: ignore[func-returns-value]
    seeds: list[object] = []
    seed = random.seed

    def note_seed(*arguments: Any, **options: Any) -> None:
        seeds.append(arguments)
        seed(*arguments, **options)

    random.seed = note_seed
    before = set(os.listdir("/proc/self/fd"))
    try:
        for statement in statements:
            exec(statement, {})
    finally:
        environ_type.__getitem__, random.seed = read, seed
    if has_threads_after_a_fork():
        raise ColdStart("its imports start a thread")
    if seeds or has_seeded_library():
        raise ColdStart("its imports set a random seed")
    for link in (Path("/proc/self/fd", name) for name in set(os.listdir("/proc/self/fd")) - before):
        # That covers a GPU, whose driver keeps its devices open.
        if link.exists() and not link.is_file() and os.readlink(link) not in (os.devnull, "/dev/urandom"):
            raise ColdStart(f"its imports keep {os.readlink(link)} open")
    return names


def hook_watcher() -> Any:
    return next((finder for finder in sys.meta_path if type(finder).__name__ == "ImportWatcher"), None)


class Standby:
    def __init__(self, arguments: list[str]) -> None:
        self._agent_pid = os.getppid()
        self._program = Program(arguments)
        self._imports = self._program.first_imports()
        environment = dict(os.environ)
        has_later_import = os.environ.pop(NO_LATER_IMPORT, None) is None
        if watcher := hook_watcher():
            importlib.import_module("_hvdrun_hook")
            watcher.pid = None
        sys.argv[:] = self._program.argv
        self._variables_read = import_and_watch(self._imports)
        if "torch" not in sys.modules:
            raise ColdStart("the script runs code of its own, which may set variables, before it imports torch")
        if has_later_import and LATER_IMPORT not in sys.modules and not self._import_later_module():
            os.execve(sys.executable, [sys.executable, __file__, *arguments], {**environment, NO_LATER_IMPORT: "1"})

    def _import_later_module(self) -> bool:
        """False if that has made this process unlike a new one."""
        try:
            variables = import_and_watch([f"import {LATER_IMPORT}"])
        except Exception:
            return False
        self._variables_read |= variables
        return not (variables and self._program.assigns_any(variables))

    def serve(self) -> Main:
        """Returns only in a rank."""
        agent = socket.socket(fileno=os.dup(0))
        agent.sendall(b"\n")
        while descriptors := socket.recv_fds(agent, 1, 4)[1]:
            *streams, own = descriptors
            with socket.socket(fileno=own) as request:
                try:
                    with request.makefile("rb") as reader:
                        variables = self._check(reader.read(int(reader.readline())))
                    if self._fork():
                        agent.close()
                        return self._become_rank(request, streams, variables)
                except (ColdStart, OSError, SyntaxError, ValueError) as reason:
                    request.sendall(f"{reason}\n".encode(errors="replace"))
            for descriptor in streams:
                os.close(descriptor)
        sys.exit()

    def _check(self, request: bytes) -> dict[str, str]:
        variables = dict(os.fsdecode(entry).split("=", 1) for entry in request.split(b"\0") if entry)
        if read := sorted(self._variables_read.intersection(variables)):
            raise ColdStart(f"its imports read {read[0]}, which differs from rank to rank")
        if self._program.first_imports() != self._imports:
            raise ColdStart("the script's imports have changed")
        return variables

    @staticmethod
    def _fork() -> bool:
        """Twice, so that the agent adopts the rank. True in that."""
        if child := os.fork():
            os.waitpid(child, 0)
            return False
        between = os.getpid()
        if os.fork():
            os._exit(0)
        while os.getppid() == between:
            time.sleep(0.0002)
        return True

    def _become_rank(self, request: socket.socket, streams: list[int], variables: dict[str, str]) -> Main:
        try:
            os.setsid()
            libc = ctypes.CDLL(None)
            libc.prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
            libc.prctl(PR_SET_PTRACER, ctypes.c_ulong(self._agent_pid))
            if os.getppid() != self._agent_pid:
                raise ColdStart("the agent cannot adopt a process here")
            for number, descriptor in enumerate(streams):
                os.dup2(descriptor, number)
                os.close(descriptor)
            sys.stdout.reconfigure(line_buffering=os.isatty(1))  # type: ignore[union-attr]
            os.environ.update(variables)
            main = self._program.prepare_main()
            request.sendall(b"%d\n" % os.getpid())
            # An agent that has stopped waiting starts another process for this rank.
            if not request.recv(1):
                os._exit(1)
        except BaseException as reason:
            try:
                request.sendall(f"{reason}\n".encode(errors="replace"))
            finally:
                os._exit(1)
        sys.modules["torch"].default_generator.seed()
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()
        if watcher := hook_watcher():
            watcher.pid = os.getpid()
            watcher.callbacks.pop("torch")()
        return main


if __name__ == "__main__":
    # Python would clear this module when the script's takes its name.
    sys.modules["_hvd_standby"] = sys.modules["__main__"]
    try:
        script = Standby(sys.argv[1:]).serve()
    except Exception as problem:
        os.write(0, f"{problem if isinstance(problem, ColdStart) else repr(problem)}\n".encode(errors="replace"))
        os._exit(1)
    try:
        exec(*script)
    except BaseException as error:
        # So that the traceback begins in the script.
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        raise
