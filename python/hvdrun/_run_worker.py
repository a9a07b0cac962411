"""A rank of hvdrun.run. _run.py says how the function and its outcome travel."""

from __future__ import annotations

import base64
import contextlib
import ctypes
import itertools
import os
import pickle
import secrets
import sys
import traceback

import cloudpickle

from ._pickled_call import unpickle_call

# A line is then written whole, whatever other threads write.
PART_BYTES = 2850


def broadcast_stdin() -> bytes:
    from ._native import libhvd

    session = libhvd.join_launcher()
    own = sys.stdin.buffer.read()
    received: list[ctypes.Array[ctypes.c_char]] = []

    def allocate(shape: list[int]) -> int:
        received.append(ctypes.create_string_buffer(shape[0]))
        return ctypes.addressof(received[0])

    # The other ranks' stdin is empty.
    buffer = (ctypes.cast(ctypes.c_char_p(own), ctypes.c_void_p).value or 0, libhvd.DType.uint8, [len(own)], None)
    session.world.submit(libhvd.Kind.allgather, [buffer], [], own, 0, allocate=allocate).wait()
    session.shutdown()
    return received[0].raw


def read_call() -> bytes:
    names = itertools.takewhile(os.environ.__contains__, map("HVD_RUN_CALL_{}".format, itertools.count()))
    encoded = "".join(map(os.environ.pop, names))
    return base64.b64decode(encoded) if encoded else broadcast_stdin()


def send(stdout: int, marker: str, kind: str, content: bytes) -> None:
    # An elastic job changes a process's rank.
    job = sys.modules.get("hvdrun.torch._job")
    rank = job.latest_rank if job and job.latest_rank is not None else os.environ["HOROVOD_RANK"]
    writer = secrets.token_hex(4)
    for start in range(0, len(content), PART_BYTES):
        part = base64.b64encode(content[start : start + PART_BYTES]).decode()
        os.write(stdout, f"{marker}{writer} part {part}\n".encode())
    os.write(stdout, f"{marker}{writer} {kind} {rank}\n".encode())


def main() -> None:
    # The function may redirect its stdout.
    stdout, marker = os.dup(1), os.environ.pop("HVD_RUN_MARKER")
    try:
        result = cloudpickle.dumps(unpickle_call(read_call())())
    except Exception as error:
        pickled = b""
        with contextlib.suppress(Exception):
            pickled = cloudpickle.dumps(error)
        send(stdout, marker, "error", pickle.dumps((traceback.format_exc(), pickled)))
        raise
    send(stdout, marker, "result", result)


if __name__ == "__main__":
    main()
