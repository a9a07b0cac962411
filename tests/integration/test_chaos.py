"""Random faults on three hosts. HVD_CHAOS_FAULTS and HVD_CHAOS_SEED give a longer run, or another."""

import collections
import os

import pytest
from elastic import Chaos, finish, list_hosts, runs_with
from jobs import eventually


@pytest.mark.parametrize("backend", ["--gloo", "--mpi"])
def test_chaos(hvdrun, bed, prefix, backend):
    program = prefix / "test-programs/elastic_counter"
    discovery = list_hosts(bed.directory, *(f"{node.name}:2" for node in bed.add_nodes(3)))
    job = hvdrun(backend, *Chaos.FLAGS.split(), "--host-discovery-script", discovery, program)
    chaos = Chaos(bed, job, program, int(os.environ.get("HVD_CHAOS_SEED", 1)))
    runs_with(job, 6)
    before = chaos.resources()
    print(collections.Counter(chaos.inject_fault() for _ in range(int(os.environ.get("HVD_CHAOS_FAULTS", 8)))))
    eventually(lambda: not chaos.leaks(before), lambda: chaos.leaks(before))
    finish(job, bed.directory)
