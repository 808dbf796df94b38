"""ONNX's own node tests. Generating them is slow, so they are kept on disk for each version of `onnx`.

`python -m support.node_cases PATTERN`, run in tests/, lists the matching cases that do not pass in the interpreter.
"""

import pickle
import re
import sys
import warnings
from dataclasses import dataclass
from functools import cache, cached_property

import filelock
import numpy as np
import onnx
import platformdirs
from onnx import numpy_helper
from support.onnx_models import assert_same, run_onnxruntime

from taut.errors import UnsupportedError
from taut.frontends.onnx import read
from taut.frontends.onnx.freezing import build_for
from taut.frontends.onnx.tensors import DTYPES
from taut.ir import interpreter

# The expected values of these hold the rounding errors of the code that made them, beyond the cases' own tolerance:
# 2e-7 where the transform is exactly 0, and a softmax summed in float16. They are checked against other oracles.
INEXACT_EXPECTATIONS = ("test_dft_inverse", "test_dft_inverse_opset19", "test_attention_4d_causal_fp16_expanded")


@dataclass(frozen=True)
class Case:
    name: str
    serialized: bytes
    data_sets: list  # pairs of inputs and expected outputs
    rtol: float
    atol: float

    @cached_property
    def model(self):
        return onnx.load_from_string(self.serialized)

    @property
    def is_ordinary(self):
        """In the default domain, with inputs and outputs that are tensors of the usual types."""
        graph = self.model.graph
        return all(not node.domain for node in graph.node) and all(
            info.type.tensor_type.elem_type in DTYPES for info in (*graph.input, *graph.output)
        )

    def examples(self):
        """Pairs of feeds and expected outputs."""
        for inputs, outputs in self.data_sets:
            names = (info.name for info in self.model.graph.input)
            yield dict(zip(names, map(_as_array, inputs), strict=True)), [_as_array(output) for output in outputs]

    def check(self, actual, expected):
        # As ONNX's own runner does, since its default tolerance is finer than the spacing of bfloat16.
        coarse = any(array.dtype.name == "bfloat16" for array in expected)
        assert_same(actual, expected, max(self.rtol, 2**-6 * coarse), self.atol)


def _as_array(data):
    return numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else np.asarray(data)


def interpret(case):
    """Raises `UnsupportedError` for a refusal, and `AssertionError` for a wrong answer."""
    for feeds, expected in case.examples():
        case.check(results(case, feeds), expected)


def better_expectation(case):
    """For one of `INEXACT_EXPECTATIONS`."""
    feeds, _ = next(case.examples())
    if "dft" not in case.name:
        return run_onnxruntime(case.model, feeds)
    exact = np.fft.ifft(feeds["x"].astype(np.float64) @ [1, 1j], axis=1)
    return [np.stack([exact.real, exact.imag], -1).astype(np.float32)]


def results(case, feeds):
    module = build_for(read(case.model), feeds)
    return interpreter.run(module.graph, [feeds[port.name] for port in module.inputs])


def cases(pattern=""):
    """The ordinary cases whose names match."""
    return [case for case in all_cases() if re.search(pattern, case.name) and case.is_ordinary]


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


if __name__ == "__main__":
    chosen, passed = cases(*sys.argv[1:]), 0
    for case in chosen:
        try:
            interpret(case)
            passed += 1
        except Exception as error:
            verdict = "refused" if isinstance(error, UnsupportedError) else "FAILED"
            print(verdict, case.name, " ".join(str(error).split())[:220])
    print(f"{passed} of {len(chosen)} pass")
