"""hvdrun.run, with functions that no worker can import."""

import os

import horovod
import hvdrun


def work(base, payload, *, fails=False):
    rank = int(os.environ["HOROVOD_RANK"])
    print("no newline", end="")
    if fails and rank == 1:
        raise KeyError("of rank 1")
    return base + rank, payload


large = os.urandom(2 << 20)
assert horovod.run is hvdrun.run
assert hvdrun.run(work, (10, "small"), np=3, use_gloo=True) == [(10, "small"), (11, "small"), (12, "small")]
assert hvdrun.run(lambda: work(0, large), num_proc=2) == [(0, large), (1, large)]
failures = []
for function in (lambda: work(0, 0, fails=True), lambda: os._exit(3), lambda: os.environ["RANK"] == "0" or os._exit(0)):
    try:
        hvdrun.run(function, np=2)
    except RuntimeError as error:
        failures.append(error)
raised, exited, left = failures
assert isinstance(raised, KeyError) and raised.rank == 1 and 'raise KeyError("of rank 1")' in str(raised)
assert exited.status == 3 and left.rank == 1
print("right")
