import os
from pathlib import Path

import pytest
from support.requirements import require

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads it when it is first imported


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache. Their workers share one."""
    own = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TAUT_CACHE_DIR", str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache"))
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """A cache for this test alone."""
    folder = tmp_path / "caché with spaces"
    monkeypatch.setenv("TAUT_CACHE_DIR", str(folder))
    return folder


@pytest.fixture(scope="session")
def models():
    """The folder of real models."""
    folder = Path(os.environ.get("TAUT_TEST_MODELS") or Path(__file__).parents[2] / "shared" / "models")
    require(folder.is_dir(), f"there are no test models in {folder}; set TAUT_TEST_MODELS")
    return folder.resolve()


@pytest.fixture
def cc_without_openmp(tmp_path):
    """A compiler like Apple's, which refuses -fopenmp."""
    script = tmp_path / "plain-cc"
    script.write_text('#!/bin/sh\ncase "$*" in *-fopenmp*) echo "no OpenMP" >&2; exit 1;; esac\nexec cc "$@"\n')
    script.chmod(0o755)
    return script
