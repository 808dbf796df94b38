"""How to build C against the MPI that this Python uses."""

import os
import shlex
import shutil
import subprocess
import sysconfig
from functools import cache

from taut.errors import BuildError


def find_program(name: str) -> str | None:
    """The one beside this Python comes first, since mpi4py loads the library that is there."""
    return shutil.which(name, path=os.pathsep.join((sysconfig.get_path("scripts"), *os.get_exec_path())))


@cache
def build_flags() -> tuple[tuple[str, ...], tuple[str, ...]]:
    """For compiling, and for linking."""

    def ask(stage: str) -> tuple[str, ...]:
        command = [find_program("mpicc") or "", f"--showme:{stage}"]
        return tuple(shlex.split(subprocess.run(command, capture_output=True, text=True, check=True).stdout))

    try:
        return ask("compile"), ask("link")
    except (OSError, subprocess.CalledProcessError):
        raise BuildError(
            "the model works with other ranks, so it needs Open MPI 5 to run, and no mpicc of Open MPI's was found. "
            "Install taut's mpi extra: `pip install '.[mpi]'`. Exporting does not need it."
        ) from None
