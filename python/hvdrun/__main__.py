"""`python -m hvdrun` is the launcher."""

import os
import sys

from hvdrun import _prefix

if __name__ == "__main__":
    launcher = _prefix() / "bin/hvdrun"
    os.execv(launcher, [str(launcher), *sys.argv[1:]])
