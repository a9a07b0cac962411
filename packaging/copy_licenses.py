"""usage: copy_licenses.py ENVIRONMENT TARGET PACKAGE...

Copies the licences of a conda environment's packages into TARGET, and lists their versions there.
"""

import json
import shutil
import sys
from pathlib import Path


def main(environment: Path, target: Path, names: list[str]) -> None:
    records = (json.loads(file.read_text()) for file in environment.glob("conda-meta/*.json"))
    packages = {record["name"]: record for record in records}
    lines = ["conda-forge built these from their public sources, with its public recipes.\n"]
    for name in names:
        package = packages[name]
        shutil.copytree(Path(package["link"]["source"], "info/licenses"), target / name)
        lines.append(f"{name} {package['version']} (build {package['build']}): {package['license']}")
    (target / "VERSIONS").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
