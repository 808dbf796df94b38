"""From a frontend's module to C: passes, then the plan, then the emitter."""

from dataclasses import dataclass

from taut.emit.program import Program
from taut.ir import Module
from taut.targets import Target


@dataclass(frozen=True)
class Settings:
    """The options that change the code, already checked."""

    target: Target
    threads: int | None = None
    weight_dtype: str | None = None
    compress: str = "auto"
    math: str | None = None
    max_stack: int = 20_000


def translate(module: Module, settings: Settings) -> Program:
    raise NotImplementedError
