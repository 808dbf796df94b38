"""State, reset and frozen inputs, from a C program of the user's."""

import subprocess
from pathlib import Path

from support import small_models

import taut


def test_exported_c_keeps_its_state_until_it_is_reset(tmp_path):
    path = small_models.accumulator(tmp_path / "sum.onnx")
    options = {"state": {"total_out": "total_in"}, "constants": {"gain": 2}, "target": "generic", "threads": 1}
    taut.compile(path, **options).export(tmp_path / "out")
    caller = Path(__file__).with_name("programs") / "streaming.c"
    for command in (["make", "libsum.a"], ["cc", "-Wall", "-Werror", "-I.", caller, "libsum.a", "-lm", "-o", "stream"]):
        subprocess.run(command, cwd=tmp_path / "out", check=True, capture_output=True)
    assert subprocess.check_output([tmp_path / "out" / "stream"]).split() == b"2,20 4,40 6,60 2,20 4,40".split()
