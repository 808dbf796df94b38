"""A project as a shared library in this process."""

import ctypes
from dataclasses import replace

from taut import c_sources, targets, toolchain
from taut.emit.project import Project
from taut.runtime import mpi


def load_library(project: Project, compiler: toolchain.Compiler) -> ctypes.CDLL:
    """The weights stay out of the library, since the process already holds them."""
    manifest = project.manifest
    flags = (*manifest.flags, f"-D{manifest.name.upper()}_WEIGHTS_LINKED=0")
    if manifest.collectives:
        headers, libraries = mpi.build_flags()
        compiler = replace(compiler.after(headers), libraries=libraries)
    variants = targets.resolve(manifest.target).variant_files(manifest.name)
    caller = {"taut/python_call.c": f"#define OBJECT_BYTES {object.__basicsize__}\n{c_sources.read('python_call.c')}"}
    sources, others = project.sources | caller, [*variants, *caller]
    return toolchain.load_c(sources, f"{manifest.name}.c", flags, compiler, manifest.threads != 1, others)
