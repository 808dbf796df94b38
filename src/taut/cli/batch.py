"""`taut run --inputs DIR -o DIR`, alone or on many ranks."""

import io
import json
import os
import re
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import typer

from taut.cli import progress, report, tensor_files
from taut.cli.model_options import Keywords, open_model
from taut.distributed import library, notes
from taut.distributed.notes import Note
from taut.distributed.shares import Shares
from taut.errors import InputError, OptionError
from taut.files import cache, outputs
from taut.files.versions import require_format
from taut.origin import Origin

_FAILURES_SHOWN = 5
# Each output ends with a zip comment that names the model and the input that it came from.
_FORMAT = 1
_STAMP = re.compile(rb"taut (\d+) (?:model (\w{32}) input (\w{32})|[ -~]*)\Z")
_STAMP_BYTES = 128
_WITHOUT_EFFECT_ON_RESULTS = {"threads", "cc", "name", "compress", "max_ram", "max_flash"}


def run(model: Path, options: Keywords, sources: Path, folder: Path, as_json: bool) -> None:
    files = _list_inputs(sources, folder)
    if library.place()[1] > 1:  # for the user's own mpiexec
        os.environ.setdefault("OMP_NUM_THREADS", str(library.threads_for_a_rank()))
    with report.working(f"Compiling {model.name}"):
        compiled = open_model(model, options)
    ports, model_digest = [port.name for port in compiled.inputs], _digest_model(model, options)
    with outputs.explaining(f"write to {folder}"):
        folder.mkdir(parents=True, exist_ok=True)

    shares = Shares(folder, lambda name: _is_up_to_date(folder / name, files[name], model_digest))
    failures: dict[Path, str] = {}
    places = {name: place for place, name in enumerate(files, 1)}
    with progress.counting("Running") as show:
        for name in shares.take(list(files)):
            try:
                stamp = f"taut {_FORMAT} model {model_digest} input {_digest_input(files[name])}"
                compiled.reset()  # so that a result does not depend on which rank had which input
                inputs = tensor_files.gather([str(files[name].absolute())], ports)
                if library.place()[1] > 1 and compiled._has_collectives(inputs):
                    raise OptionError(
                        f"{model} has a barrier, and ranks that share a folder do not keep in step. "
                        "Run it alone, or remove the barrier."
                    )
                results = compiled.run(inputs)
            except InputError as error:
                failures[files[name]] = str(error)
            else:
                shares.publish(name, _archive(results, stamp))
            show(places[name], len(files))
    shares.clear()
    _conclude(len(files), folder, failures, as_json)


def _list_inputs(sources: Path, folder: Path) -> dict[str, Path]:
    """By the name of each one's output."""
    with outputs.explaining(f"read the folder {sources}"):
        paths = sorted(sources.iterdir())
    if folder.exists() and not folder.is_dir():
        raise OptionError(f"{folder} is a file. With --inputs, -o names a folder.")
    if folder.exists() and folder.samefile(sources):
        raise OptionError(f"{folder} holds the inputs. Choose another folder for the outputs.")
    files: dict[str, Path] = {}
    for path in paths:
        is_input = path.suffix in tensor_files.SUFFIXES and not path.name.startswith(".") and not path.is_dir()
        if is_input and (first := files.setdefault(f"{path.stem}.npz", path)) != path:
            raise InputError(f"{first} and {path} would both give {path.stem}.npz. Rename one.")
    if not files:
        raise InputError(f"{sources} holds no .npy, .npz or .pb file.")
    return files


def _digest_model(model: Path, options: Keywords) -> str:
    if model.is_dir():  # its description holds the checksum of its weights
        content: object = [
            cache.file_digest(path) for path in sorted(model.iterdir()) if path.suffix in (".json", ".c", ".cu")
        ]
    else:
        content = Origin(model).identity[1:]  # type: ignore[index]
    settings = {name: value for name, value in options.items() if name not in _WITHOUT_EFFECT_ON_RESULTS}
    return cache.key(content, json.dumps(settings, sort_keys=True, default=_digest_array))


def _digest_array(array: np.ndarray) -> str:
    return cache.key(array.shape, array.dtype.name, cache.digest(array.tobytes()))


def _digest_input(path: Path) -> str:
    try:
        return cache.file_digest(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


def _is_up_to_date(output: Path, source: Path, model_digest: str) -> bool:
    try:
        with output.open("rb") as file:
            facts = os.fstat(file.fileno())
            file.seek(max(facts.st_size - _STAMP_BYTES, 0))
            if not (stamp := _STAMP.search(file.read())):
                return zipfile.is_zipfile(file)  # someone else's is left alone, and one that was cut short is not
        require_format(output, int(stamp[1]), _FORMAT)
        if stamp[2] != model_digest.encode():
            return False
        return source.stat().st_ctime_ns < facts.st_mtime_ns or stamp[3].decode() == cache.file_digest(source)
    except OSError:
        return False


def _archive(results: Mapping[str, np.ndarray], stamp: str) -> memoryview:
    file = io.BytesIO()
    tensor_files.write_archive(file, results, stamp)
    return file.getbuffer()


def _conclude(count: int, folder: Path, failures: Mapping[Path, str], as_json: bool) -> None:
    """Every rank that gets here knows the whole result, and one of them reports it."""
    done, failed = count - len(failures), sorted(failures)
    if as_json:
        facts = {"inputs": count, "outputs": done, "folder": str(folder), "failed": [path.name for path in failed]}
        summary = json.dumps(facts, indent=2)
    else:
        summary = report.printable(f"{done} of {count} outputs are in {folder}.")
    reasons = [failures[path] if path.name in failures[path] else f"{path}: {failures[path]}" for path in failed]
    if len(reasons) > _FAILURES_SHOWN:
        reasons[_FAILURES_SHOWN:] = [f"And {len(reasons) - _FAILURES_SHOWN} more inputs."]
    errors = report.show_error("\n".join(reasons)) + "\n" if reasons else ""
    code = report.BAD_INPUT if failures else 0
    if notes.are_read():
        notes.tell(Note.COMPLETED, [code, summary + "\n", errors])
    elif library.place()[0] == 0:
        print(summary)
        print(errors, end="", file=sys.stderr)
    raise typer.Exit(code)
