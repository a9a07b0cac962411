"""Where the native files are."""

from pathlib import Path


def prefix() -> Path:
    """The directory with bin/ and lib/. Every install scheme puts the Python packages somewhere below it."""
    package = Path(__file__).absolute().parent
    for directory in package.parents:
        if (directory / "lib/cmake/hvd/hvdConfig.cmake").exists():
            return directory
    raise FileNotFoundError(
        f"hvdrun's native files are in no directory above {package}. pip leaves them out under --target; "
        "use a virtual environment, --user or --prefix"
    )


def cmake_prefix_path() -> str:
    """The value of CMAKE_PREFIX_PATH with which `find_package(hvd)` finds libhvd."""
    return str(prefix())
