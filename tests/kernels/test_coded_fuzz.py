"""The checks and the decoders on damaged streams, under the sanitizers. No checksum stands in the way here."""

import itertools
import os
import subprocess
from pathlib import Path

import pytest
from support import c_kernels, compiled, matrices

import taut

ROUNDS = os.environ.get("TAUT_FUZZ_ROUNDS", "100")


@pytest.mark.parametrize("target", c_kernels.TARGETS)
def test_whatever_passes_the_checks_decodes_safely_and_alike_at_every_entry_point(target, tmp_path):
    flags = (*compiled.SANITIZED, "-fno-strict-aliasing", "-Wno-error")
    program = c_kernels.build([Path(__file__).with_name("coded_fuzz.c")], tmp_path / "fuzz", target, *flags)
    shapes, widths = itertools.cycle([(259, 70), (6, 128), (1, 1), (33, 17)]), itertools.cycle([None, *range(1, 9)])
    for seed, (dtype, kind) in enumerate(itertools.product(matrices.DTYPES, matrices.KINDS)):
        taut.compress(matrices.draw(seed, dtype, next(shapes), kind), bits=next(widths)).save(tmp_path / f"{seed}.taut")
    result = subprocess.run([program, ROUNDS, *sorted(tmp_path.glob("*.taut"))], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    accepted, refused = map(int, result.stdout.split())
    assert accepted > 100 and refused > 100
