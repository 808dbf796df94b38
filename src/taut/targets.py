"""The processors that taut writes code for. A target is data."""

import platform
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from taut.errors import OptionError


@dataclass(frozen=True)
class Target:
    name: str
    simd: str  # its header under csrc/simd
    lanes: int  # 32-bit lanes in a vector
    accumulators: int  # vectors that a tile may hold, beside its operands
    registers: int
    features: tuple[str, ...] = ()  # what the processor must have, as gcc and clang spell it
    extensions: tuple[str, ...] = ()  # what `+name` may add
    last_cache_bytes: int = 32 << 20

    @property
    def multiplies_bf16(self) -> bool:
        return "avx512bf16" in self.features

    @property
    def expands_bytes(self) -> bool:
        """Whether it takes a compressed matrix's escapes with no branch, so that they may be common."""
        return "avx512vbmi2" in self.features

    @property
    def flags(self) -> tuple[str, ...]:
        return tuple(f"-m{feature}" for feature in self.features)


_AVX2 = ("avx2", "fma", "f16c", "bmi2", "popcnt")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")

# From the least capable to the most.
BASELINES = {
    target.name: target
    for target in (
        Target("generic", "generic.h", lanes=1, accumulators=32, registers=64),
        Target("avx2", "avx2.h", lanes=8, accumulators=12, registers=16, features=_AVX2),
        Target("avx512", "avx512.h", 16, 28, 32, features=_AVX512, extensions=("vnni", "vbmi2", "bf16")),
    )
}

_EXTENSION_FEATURES = {"vnni": ("avx512vnni",), "vbmi2": ("avx512vbmi", "avx512vbmi2"), "bf16": ("avx512bf16",)}


def resolve(name: str) -> Target:
    """The target for a name such as `native`, `avx2` or `avx512+vnni`."""
    if name == "native":
        best = [target for target in BASELINES.values() if runs_here(target)][-1]
        return _extend(best, [e for e in best.extensions if host_features() >= set(_EXTENSION_FEATURES[e])])
    baseline, *extensions = str(name).split("+")
    if baseline not in BASELINES:
        raise OptionError(f"unknown target {name!r}. Choose from: native, {', '.join(BASELINES)}.")
    target = BASELINES[baseline]
    if unknown := [extension for extension in extensions if extension not in target.extensions]:
        offered = ", ".join(target.extensions) or "none"
        raise OptionError(f"target {baseline!r} has no extension {unknown[0]!r}. It has: {offered}.")
    return _extend(target, [extension for extension in target.extensions if extension in extensions])


def runs_here(target: Target) -> bool:
    return host_features() >= set(target.features)


@cache
def host_features() -> frozenset[str]:
    cpuinfo = Path("/proc/cpuinfo")
    if platform.machine().lower() not in ("x86_64", "amd64") or not cpuinfo.exists():
        return frozenset()
    with cpuinfo.open() as lines:
        flags = next((line for line in lines if line.startswith("flags")), "")
    return frozenset(flags.replace("_", "").split())


def _extend(target: Target, extensions: list[str]) -> Target:
    added = tuple(feature for extension in extensions for feature in _EXTENSION_FEATURES[extension])
    return replace(target, name="+".join([target.name, *extensions]), features=target.features + added)
