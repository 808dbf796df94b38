"""An export with a barrier, built and called as a C programmer would."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from support import barrier_models, ranks
from support.barrier_models import W, X, node
from support.lookup import STRICT, shell
from support.onnx_models import make_model
from support.requirements import require_program

import taut
from taut import api
from taut.options import check
from taut.runtime import mpi

MPICC = mpi.find_program("mpicc")


def export(folder, model, **options):
    api.translate(model, check(name="layers", **options)).export(folder)
    X.tofile(folder / "x.raw")
    return folder


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = export(tmp_path_factory.mktemp("c"), barrier_models.layers(), state={"next_total": "total"})
    shell("make", f"CFLAGS={STRICT}", f"MPICC={MPICC}", cwd=folder)
    return folder


def test_survivors_of_a_timeout_and_two_kills_carry_on_with_the_same_library(built):
    source = Path(__file__).parent / "programs" / "survivor.c"
    shell(MPICC, *shlex.split(STRICT), "-I.", source, "liblayers.a", "-fopenmp", "-lm", "-o", "survivor", cwd=built)
    assert ranks.launch(4, "./survivor", cwd=built).stdout.count("before_mpi 12 0\n") == 4
    results = [[*map(str.split, (built / f"{rank}.results").read_text().splitlines())] for rank in range(4)]
    for lines in results[:3]:
        assert lines.pop(1) == ["late", "10", "0"] and float(lines.pop(1)[1]) >= 0.05
    for lines in results[1], results[3]:
        assert lines.pop(-2) == ["table", "2", "0", "-1", "1", "0", "2"]
        statuses = [f"{name} {status}" for name, status, _ in lines]
        assert statuses == ["together 0", "recovered 0", *["killed 11", "shrunk 0"] * 2, "stale 13"]
        expected = [barrier_models.layers_result(calls)[0, 0] for calls in (1, 2, 3, 4)]
        np.testing.assert_allclose([float(y) for _, status, y in lines if status == "0"], expected, atol=1e-4)


def test_the_example_writes_a_file_for_each_rank(built):
    assert ranks.launch(2, "./example", "--timeout-us", 60_000_000, "x.raw", "y%r.raw", cwd=built).code == 0
    for rank in range(2):
        found = np.fromfile(built / f"y{rank}.raw", np.float32).reshape(X.shape)
        np.testing.assert_allclose(found, barrier_models.layers_result(1), atol=1e-4)


def test_the_header_works_from_cpp(built):
    (built / "caller.cpp").write_text('#include "layers.h"\nlayers_options options = LAYERS_OPTIONS_INIT;\n')
    shell(require_program("g++"), "-Wall", "-Wextra", "-Werror", "-c", *mpi.build_flags()[0], "caller.cpp", cwd=built)
    assert (built / "caller.o").exists()


def test_cmake_finds_mpi_and_the_example_runs_alone(tmp_path):
    export(tmp_path, make_model([node("Barrier", "x", "y")], {"x": X}, ["y"]), target="generic")
    shell(require_program("cmake"), "-B", "build", f"-DMPI_C_COMPILER={MPICC}", cwd=tmp_path)
    shell("cmake", "--build", "build", "--target", "example", cwd=tmp_path)
    shell("build/example", "x.raw", "y.raw", cwd=tmp_path)
    assert (tmp_path / "y.raw").read_bytes() == X.tobytes()


def test_the_flags_for_mpi_keep_a_folder_with_a_space_whole(built, tmp_path, monkeypatch):
    monkeypatch.setenv("OPAL_INCLUDEDIR", str(tmp_path / "my headers"))
    monkeypatch.setenv("OPAL_LIBDIR", str(tmp_path / "my libraries"))
    expected = {f"-I{tmp_path}/my headers", f"-L{tmp_path}/my libraries"}
    assert expected <= {flag for stage in mpi.build_flags.__wrapped__() for flag in stage}
    assert expected <= {*shlex.split(shell("make", "--dry-run", "--always-make", f"MPICC={MPICC}", cwd=built).stdout)}


def test_a_model_without_a_barrier_has_no_trace_of_mpi(tmp_path):
    export(tmp_path, make_model([node("MatMul", "x w", "y")], {"x": X}, ["y"], {"w": W}))
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path.suffix not in (".bin", ".raw")]
    assert not [path for path in files if any(word in path.read_text() for word in ("mpi.h", "MPI_", "mpicc"))]


def test_without_mpi_it_exports_and_says_what_running_needs(tmp_path, monkeypatch):
    monkeypatch.setattr(mpi, "find_program", lambda name: None)
    monkeypatch.setattr(mpi, "build_flags", mpi.build_flags.__wrapped__)
    model = taut.compile(barrier_models.layers())
    model.export(tmp_path)
    with pytest.raises(taut.TautError, match=r"needs Open MPI 5.*\[mpi\]"):
        model(X, X)
