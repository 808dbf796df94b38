"""ONNX's own node tests. Generating them is slow, so they are kept on disk for each version of `onnx`."""

import pickle
import warnings
from dataclasses import dataclass
from functools import cache

import filelock
import onnx
import platformdirs


@dataclass(frozen=True)
class Case:
    name: str
    serialized: bytes
    data_sets: list  # pairs of inputs and expected outputs
    rtol: float
    atol: float

    @property
    def model(self):
        return onnx.load_from_string(self.serialized)


@cache
def all_cases():
    path = platformdirs.user_cache_path("taut-tests", ensure_exists=True) / f"node-cases-{onnx.__version__}.pickle"
    with filelock.FileLock(path.with_suffix(".lock")):
        if not path.exists():
            draft = path.with_suffix(".draft")
            draft.write_bytes(pickle.dumps(_generate()))
            draft.replace(path)
    return [Case(*fields) for fields in pickle.loads(path.read_bytes())]


def _generate():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases()
    return [(case.name, case.model.SerializeToString(), case.data_sets, case.rtol, case.atol) for case in cases]
