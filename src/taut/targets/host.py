"""The processor that this process runs on."""

import platform
import sys
from functools import cache
from importlib import import_module
from pathlib import Path

_CPUINFO = Path("/proc/cpuinfo")
# From the names of Linux and NumPy, in lower case and without underscores, to those of `Target.features`.
_SYNONYMS = {"fma3": "fma", "asimd": "neon", "asimddp": "dotprod", "neonvfpv4": "vfpv4"}


@cache
def architecture() -> str:
    """One of x86_64, aarch64 and arm, or else whatever the system calls it."""
    machine = platform.machine().lower()
    wide = sys.maxsize > 2**32  # a 64-bit kernel may run a 32-bit system
    if machine in ("x86_64", "amd64"):
        return "x86_64" if wide else "x86"
    if machine.startswith(("aarch64", "arm")):
        return "aarch64" if wide else "arm"
    return machine


@cache
def features() -> frozenset[str]:
    names = {name.lower().replace("_", "") for name in _listed_by_linux() or _listed_by_numpy()}
    return frozenset(_SYNONYMS.get(name, name) for name in names)


def _listed_by_linux() -> list[str]:
    try:
        with _CPUINFO.open(errors="replace") as lines:
            return next((line.split()[2:] for line in lines if line.startswith(("flags", "Features"))), [])
    except OSError:
        return []


def _listed_by_numpy() -> list[str]:
    """NumPy asks the processor itself, on every system."""
    table: dict[str, bool] = getattr(import_module("numpy._core._multiarray_umath"), "__cpu_features__", {})
    found = [name for name, present in table.items() if present]
    # Older versions do not ask about BMI2, which came with AVX2. NAME_plan checks for it all the same.
    return [*found, "BMI2"] if "AVX2" in found and "BMI2" not in table else found
