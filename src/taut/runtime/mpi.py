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

    def ask(what: str) -> str:
        command = [find_program("mpicc") or "", f"--showme:{what}"]
        return os.fsdecode(subprocess.run(command, capture_output=True, check=True).stdout).strip()

    def split(flags: str, folder: str) -> tuple[str, ...]:
        """mpicc does not quote its folders, whose names may have spaces."""
        return tuple(shlex.split(flags.replace(folder, shlex.quote(folder)) if folder else flags))

    try:
        return split(ask("compile"), ask("incdirs")), split(ask("link"), ask("libdirs"))
    except (OSError, subprocess.CalledProcessError):
        raise BuildError(
            "the model works with other ranks, so it needs Open MPI 5 to run, and no mpicc of Open MPI's was found. "
            "Install taut's mpi extra: `pip install '.[mpi]'`. Exporting does not need it."
        ) from None
