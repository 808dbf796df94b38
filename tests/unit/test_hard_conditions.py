"""A full disk, a signal or an awkward path costs the user nothing that was there before."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import lookup, small_models
from support.lookup import shell
from support.requirements import require_program
from support.small_models import assert_dense_is_right, dense_case

import taut
from taut.cli import main
from taut.errors import BuildError
from taut.files import scratch

QUICK = {"target": "generic", "threads": 1}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, with a model and some arrays."""
    monkeypatch.chdir(tmp_path)
    small_models.dense(tmp_path / "dense.onnx")
    np.savez("inputs.npz", **dense_case()[0])
    np.save("w.npy", small_models.WEIGHTS)
    Path("checkpoint").mkdir()
    save_file({"w": small_models.WEIGHTS}, "checkpoint/model.safetensors")
    return tmp_path


def exit_code(command):
    with pytest.raises(SystemExit) as ended:
        main(command.split())
    return ended.value.code


def snapshot(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@contextlib.contextmanager
def room_for(size):
    """No file may grow past `size` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    "commands",
    [
        ["compile dense.onnx -o out"],
        ["compile dense.onnx -o out --target tflite-int8 --math int8x2 --calibration inputs.npz"],
        ["run dense.onnx inputs.npz --target generic --threads 1 -o out.npy"],
        ["run dense.onnx inputs.npz --target generic --threads 1 -o out.npz"],
        ["inspect dense.onnx --html out.html"],
        ["compress w.npy --export out"],
        ["compress w.npy -o out.taut"],
        ["compress checkpoint -o out.taut"],
        ["compress w.npy -o w.taut", "decompress w.taut -o out.npy"],
        ["limbs split w.npy -o out.npz"],
        ["limbs split w.npy -o w.npz", "limbs merge w.npz -o out.npy"],
    ],
    ids=lambda commands: commands[-1],
)
def test_a_disk_that_fills_at_the_last_byte_is_reported_and_leaves_earlier_output(folder, capsys, commands):
    assert [*map(exit_code, commands)] == [0] * len(commands)
    before = snapshot(folder)
    largest = max(len(data) for name, data in before.items() if data and name.startswith("out"))
    with room_for(largest - 1):
        code = exit_code(commands[-1])
    assert code == 2 and "File too large" in capsys.readouterr().err
    assert snapshot(folder) == before


def test_a_full_temporary_folder_is_named(folder, empty_cache):
    with pytest.raises(BuildError, match="Set TMPDIR"), room_for(100):
        taut.compile("dense.onnx", **QUICK)
    assert_dense_is_right(taut.compile("dense.onnx", **QUICK))


def test_an_interrupt_while_files_are_swapped_still_leaves_one_whole_export(tmp_path, monkeypatch):
    lookup.model("old").export(tmp_path / "used")
    new, replace, moved = lookup.model("new"), Path.replace, []
    new.export(tmp_path / "fresh")

    def interrupt_the_third(source, destination):
        moved.append(source)
        if len(moved) == 3:
            raise KeyboardInterrupt
        return replace(source, destination)

    monkeypatch.setattr(Path, "replace", interrupt_the_third)
    with pytest.raises(KeyboardInterrupt):
        new.export(tmp_path / "used")
    assert snapshot(tmp_path / "used") == snapshot(tmp_path / "fresh")


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, -15), (signal.SIGKILL, -9)])
def test_a_signal_during_a_build_leaves_nothing_behind_for_long(folder, number, code):
    (temporary := folder / "temporary").mkdir()
    Path("cc").write_text(f'#!/bin/sh\ntouch "$TMPDIR/own.s"\nkill -{number:d} $PPID\n')
    Path("cc").chmod(0o755)
    ended = subprocess.run(
        [sys.executable, "-m", "taut", "run", "dense.onnx", "inputs.npz", "--cc", "./cc"],
        env=os.environ | {"TMPDIR": str(temporary)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it ignored
        capture_output=True,
    )
    assert (ended.returncode, ended.stderr) == (code, b"")
    assert any(temporary.iterdir()) == (number == signal.SIGKILL)
    with scratch.inside(temporary):
        pass
    assert not any(temporary.iterdir())


def test_work_in_progress_is_not_taken_for_abandoned(tmp_path):
    (tmp_path / ".taut-notes" / "files").mkdir(parents=True)
    with scratch.inside(tmp_path) as first, scratch.inside(tmp_path) as second:
        assert first.is_dir() and second.is_dir()
    assert [path.name for path in tmp_path.iterdir()] == [".taut-notes"]
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_awkward_paths_work_in_an_ascii_locale(folder):
    require_program("qemu-system-arm")
    awkward = '-l\'été "à" $HOME, #1'
    Path(awkward).mkdir()
    shutil.copy("dense.onnx", model := f"{awkward}/{awkward}.onnx")
    settings = {"TMPDIR": awkward, "TAUT_CACHE_DIR": awkward, "LC_ALL": "C", "PYTHONUTF8": "0"}
    for arguments in (
        ["compile", f"--output={awkward}/out", "--target=generic", "--threads=1", "--", model],
        ["run", "--target=cortex-m4", f"--output={awkward}/y.npy", "--", model, "inputs.npz"],
    ):
        subprocess.run([sys.executable, "-m", "taut", *arguments], env=os.environ | settings, check=True)
    np.testing.assert_allclose(np.load(f"{awkward}/y.npy"), dense_case()[1], atol=1e-5)
    shell("make", "-C", folder / awkward / "out", "example")
