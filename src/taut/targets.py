"""The processors that taut writes code for. A target is data."""

from dataclasses import dataclass, replace

from taut import host
from taut.errors import OptionError


@dataclass(frozen=True)
class Tool:
    command: tuple[str, ...]
    package: str  # the Debian package that has it


@dataclass(frozen=True)
class Target:
    name: str
    simd: str  # its header under csrc/simd
    lanes: int  # 32-bit lanes in a vector
    accumulators: int  # vectors that a tile may hold, beside its operands
    registers: int
    features: tuple[str, ...] = ()  # what NAME_plan checks that the processor has; see csrc/processor.h
    extensions: tuple[str, ...] = ()  # what `+name` may add
    last_cache_bytes: int = 32 << 20
    architecture: str | None = None  # as `host.architecture` spells it. None suits every host
    flags: tuple[str, ...] = ()  # that have gcc and clang write code for it
    compiler: Tool | None = None  # on a host of another architecture
    emulator: Tool | None = None  # on a host that cannot run it

    @property
    def multiplies_bf16(self) -> bool:
        return "avx512bf16" in self.features

    @property
    def expands_bytes(self) -> bool:
        """Whether it takes a compressed matrix's escapes with no branch, so that they may be common."""
        return "avx512vbmi2" in self.features


def _x86(name: str, lanes: int, accumulators: int, registers: int, features: tuple[str, ...]) -> Target:
    return Target(
        name,
        f"{name}.h",
        lanes,
        accumulators,
        registers,
        features,
        architecture="x86_64",
        flags=tuple(f"-m{feature}" for feature in features),
        compiler=Tool(("x86_64-linux-gnu-gcc",), "gcc-x86-64-linux-gnu"),
    )


_AVX2 = ("avx2", "fma", "f16c", "bmi2", "popcnt")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
_QEMU_X86 = Tool(("qemu-x86_64", "-cpu", "max"), "qemu-user")  # it has AVX2, but no AVX-512

# Within an architecture, from the least capable to the most.
BASELINES = {
    target.name: target
    for target in (
        Target("generic", "generic.h", lanes=1, accumulators=32, registers=64),
        replace(_x86("avx2", 8, 12, 16, _AVX2), emulator=_QEMU_X86),
        replace(_x86("avx512", 16, 28, 32, _AVX512), extensions=("vnni", "vbmi2", "bf16")),
    )
}

_X86_EXTENSIONS = {"vnni": ("avx512vnni",), "vbmi2": ("avx512vbmi", "avx512vbmi2"), "bf16": ("avx512bf16",)}


def resolve(name: str) -> Target:
    """The target for a name such as `native`, `avx2` or `avx512+vnni`."""
    if name == "native":
        best = [target for target in BASELINES.values() if runs_here(target)][-1]
        return _extend(best, [extension for extension in best.extensions if runs_here(_extend(best, [extension]))])
    baseline, *extensions = str(name).split("+")
    if baseline not in BASELINES:
        raise OptionError(f"unknown target {name!r}. Choose from: native, {', '.join(BASELINES)}.")
    target = BASELINES[baseline]
    if unknown := [extension for extension in extensions if extension not in target.extensions]:
        offered = ", ".join(target.extensions) or "none"
        raise OptionError(f"target {baseline!r} has no extension {unknown[0]!r}. It has: {offered}.")
    return _extend(target, [extension for extension in target.extensions if extension in extensions])


def builds_here(target: Target) -> bool:
    """Whether the host's own compiler writes code for it."""
    return target.architecture in (None, host.architecture())


def runs_here(target: Target) -> bool:
    """Without an emulator."""
    return builds_here(target) and host.features() >= set(target.features)


def _extend(target: Target, extensions: list[str]) -> Target:
    added = tuple(feature for extension in extensions for feature in _X86_EXTENSIONS[extension])
    flags = (*target.flags, *(f"-m{feature}" for feature in added))
    return replace(target, name="+".join([target.name, *extensions]), features=target.features + added, flags=flags)
