"""`python -m hvdrun` is the launcher."""

import os
import sys

from hvdrun._install import prefix

if __name__ == "__main__":
    launcher = prefix() / "bin/hvdrun"
    os.execv(launcher, [str(launcher), *sys.argv[1:]])
