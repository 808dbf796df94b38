"""Builds and loads the hand-written C that works on matrices."""

import ctypes
import posixpath
import re
from functools import cache
from pathlib import Path

from taut import targets
from taut.targets import Target

FLAGS = ("-std=c11", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing")

_CSRC = Path(__file__).parent.parent / "csrc"
_INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)


def sources(*paths: str) -> dict[str, str]:
    """These files of csrc and all that they include, by their paths in a project."""
    found: dict[str, str] = {}
    pending = list(paths)
    while pending:
        if (path := pending.pop()) not in found:
            found[path] = (_CSRC / path).read_text("utf-8")
            folder = posixpath.dirname(path)
            pending += [posixpath.normpath(posixpath.join(folder, name)) for name in _INCLUDE.findall(found[path])]
    return {f"taut/{path}": text for path, text in sorted(found.items())}


def load(main: str, target: Target, defines: tuple[str, ...] = (), threaded: bool = False) -> ctypes.CDLL:
    """A file of csrc as a shared library."""
    from taut.runtime import toolchain

    simd = f"simd/{target.simd}"
    files = {"matrix.c": f'#include "taut/{simd}"\n#include "taut/{main}"\n', **sources(simd, main)}
    flags = (*FLAGS, *target.flags, *(f"-D{define}" for define in defines))
    return toolchain.load_c(files, "matrix.c", flags, toolchain.find_compiler((), ()), threaded)


@cache
def codec(target: str = "native") -> ctypes.CDLL:
    library = load("codec/codec.c", targets.resolve(target))
    library.taut_check_info.restype = library.taut_check_streams.restype = ctypes.c_bool
    return library
