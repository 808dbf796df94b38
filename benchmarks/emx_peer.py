"""emx-onnx-cgen, another compiler from ONNX to C. Its builds, and its failures to build, are kept."""

import ctypes
import json
import resource
import signal
import subprocess
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
from filelock import FileLock

from benchmarks import zoo
from benchmarks.measure import processor
from benchmarks.peers import Call, UnableError
from taut import toolchain
from taut.files import cache

# In seconds of processor time, so that a busy machine gives the same verdict.
BUILD_SECONDS = 60  # to write the C, and again to compile it
CALL_SECONDS = 3

_FLAGS = ("-O3", "-march=native")


def emx(path: Path, inputs: zoo.Inputs, like: Sequence[np.ndarray]) -> Call:
    """`like` have the shapes and types of the outputs. The C has no threads."""
    compiler = toolchain.find_compiler((), ())
    tools = (version("emx-onnx-cgen"), compiler, _FLAGS, processor(), BUILD_SECONDS, CALL_SECONDS)
    folder = zoo.cache_folder() / f"emx-{cache.key(zoo.identity(path, inputs), tools)}"
    verdict = folder / "verdict.json"
    with FileLock(f"{folder}.lock"):
        if not verdict.exists():
            folder.mkdir(exist_ok=True)
            try:
                _build(folder, path, inputs, compiler)
                np.savez(folder / "trial.npz", *inputs.values(), *like)
                _run_capped([sys.executable, "-m", __name__, folder], folder, "crashes", f"over {CALL_SECONDS} s")
                verdict.write_text("null")
            except UnableError as error:
                for file in folder.glob("model.*"):
                    file.unlink()
                verdict.write_text(json.dumps(str(error)))
    if problem := json.loads(verdict.read_text()):
        raise UnableError(problem)
    outputs = [np.empty_like(array) for array in like]
    return _load(folder, [*inputs.values()], outputs)


def _build(folder: Path, path: Path, inputs: zoo.Inputs, compiler: toolchain.Compiler) -> None:
    pins = [
        f"--input-dim={port.name}:{axis}={inputs[port.name].shape[axis]}"
        for port in zoo.onnx_runtime(path).get_inputs()
        for axis, size in enumerate(port.shape)
        if not isinstance(size, int)
    ]
    source, too_long = folder / "model.c", f"no build in {BUILD_SECONDS} s"
    _run_capped([sys.executable, "-m", "emx_onnx_cgen", "compile", path, source, *pins], folder, "refuses it", too_long)
    command = [*compiler.command, *_FLAGS, "-fPIC", "-fno-semantic-interposition", "-shared", source, "-lm"]
    _run_capped([*command, "-o", folder / "model.so"], folder, "its C fails to build", too_long)


def _run_capped(command: Sequence[str | Path], folder: Path, if_failed: str, if_late: str) -> None:
    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = spent()
    with (folder / "log.txt").open("w") as log:
        capped = ["sh", "-c", f'ulimit -c 0; ulimit -t {BUILD_SECONDS}; exec "$@"', "sh", *command]
        status = subprocess.run(capped, stdout=log, stderr=log, cwd=Path(__file__).parents[1]).returncode
    if status:
        raise UnableError(if_late if status == -signal.SIGPROF or spent() - before > BUILD_SECONDS - 1 else if_failed)


def _load(folder: Path, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> Call:
    library = ctypes.CDLL(str(folder / "model.so"))
    if (weights := folder / "model.bin").exists() and not library.model_load(bytes(weights)) & 0xFF:
        raise UnableError("cannot load its weights")
    run, addresses = library.model, [array.ctypes.data_as(ctypes.c_void_p) for array in (*inputs, *outputs)]

    def call() -> Sequence[np.ndarray]:
        run(*addresses)
        return outputs

    return call


if __name__ == "__main__":  # a trial call, in a process that may crash or be cut short
    trial = _load(Path(sys.argv[1]), [*np.load(Path(sys.argv[1], "trial.npz")).values()], [])
    signal.setitimer(signal.ITIMER_PROF, CALL_SECONDS)
    trial()
    signal.setitimer(signal.ITIMER_PROF, 0)
