"""Builds and loads the hand-written C that works on matrices."""

import ctypes
import posixpath
import re
from functools import cache
from pathlib import Path

import numpy as np

from taut import targets
from taut.targets import Target
from taut.weights.format import Info

FLAGS = ("-std=c11", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing")

_CSRC = Path(__file__).parent.parent / "csrc"
_INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)


class Code(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("encoding", "bits", "masks")),
        *((name, ctypes.c_ssize_t) for name in ("k", "n")),
    )


def code_of(info: Info) -> "ctypes._CArgObject":
    return ctypes.byref(Code(info.encoding_number, info.bits, info.masks, *info.shape))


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
    """A file of csrc as a shared library, built as a project that has no weights."""
    from taut.emit import weights_file
    from taut.emit.manifest import Manifest
    from taut.emit.project import Project
    from taut.runtime import toolchain

    simd = f"simd/{target.simd}"
    files = {"matrix.c": f'#include "taut/{simd}"\n#include "taut/{main}"\n', **sources(simd, main)}
    manifest = Manifest(
        name="matrix",
        target=target.name,
        features=target.features,
        flags=(*FLAGS, *target.flags, *(f"-D{define}" for define in defines)),
        inputs=(),
        outputs=(),
        dims={},
        threads=None if threaded else 1,
        weights_bytes=0,
        weights_checksum="",
        state_bytes=0,
        arena_bytes=0,
        scratch_bytes=0,
        stack_bytes=0,
        sources=tuple(files),
    )
    project = Project(manifest, files, weights_file.wrap(np.zeros(0, np.uint8)))
    return toolchain.load_library(project, toolchain.find_compiler((), ()))


@cache
def codec(target: str = "native") -> ctypes.CDLL:
    library = load("codec/codec.c", targets.resolve(target))
    library.taut_check_info.restype = library.taut_check_streams.restype = ctypes.c_bool
    return library
