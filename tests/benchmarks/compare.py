"""usage: compare.py [PART...]. Runs the benchmarks on hosts of its own. See scripts/benchmark."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import chart
import copying
import delays
import faults
import job_record
import peers
import python_api
import python_hook
import resume
import scale
import tuning
from side_by_side import HEADER
from testbed import Testbed

TABLE_PARTS = {"launch": peers.run_launches, "allreduce": peers.run_allreduces, "recovery": peers.run_recovery}
PARTS: dict[str, Callable[[Testbed], None]] = {
    **TABLE_PARTS,
    "collectives": peers.run_collectives,
    "delays": delays.run_delays,
    "examples": peers.run_examples,
    "copying": copying.run_copying,
    "pytorch": python_hook.run_hook,
    "blame": python_hook.run_false_blame,
    "backend": python_api.run_backend,
    "training": python_api.run_training,
    "balancer": python_api.run_balancer,
    "resume": resume.run_resume,
    "faults": faults.run_faults,
    "record": job_record.run_job_record,
    "recording": tuning.run_recording,
    "autotuning": tuning.run_autotuning,
    "balancing": tuning.run_balancing,
    "memory": scale.run_long_jobs,
    "simulated": scale.run_simulated_hosts,
    "hosts": scale.run_real_hosts,
    "chart": lambda _bed: chart.write_chart(),
}


def main() -> None:
    names = sys.argv[1:] or list(PARTS)
    if not set(names) <= set(PARTS):
        sys.exit(f"the parts are: {' '.join(PARTS)}")
    build, tests = Path(os.environ.get("HVD_BUILD_DIR", "build")), Path(__file__).parents[1]
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
        for part in ("bin", "lib", "examples", "test-programs"):
            shutil.copytree(build / part, Path(directory, part))
        for script in ("benchmarks/horovod_speed.py", "programs/horovod_counter.py", "../examples/pytorch/train.py"):
            shutil.copy(tests / script, directory)
        for script in ("ddp_steps.py", "ddp_uneven.py", "fine_tuning.py", "resume_speed.py", "torch_speed.py"):
            shutil.copy(tests / "benchmarks" / script, directory)
        bed = Testbed(Path(directory))
        try:
            # OpenSSH's first choice is slower than libssh's, which is not the launchers' doing.
            (bed.ssh / "config").write_text("KexAlgorithms curve25519-sha256\n")
            if names[0] in TABLE_PARTS:
                print(HEADER)
            for name in names:
                PARTS[name](bed)
                # Later parts check that hvdrun leaves no file behind.
                for machine in [bed.login, *bed.nodes]:
                    machine.sh("rm -rf /tmp/torchelastic_* /tmp/torchinductor_*")
        finally:
            bed.shut_down()


if __name__ == "__main__":
    main()
