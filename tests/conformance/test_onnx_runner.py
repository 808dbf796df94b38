"""A sample of the node tests, through `taut.backend` under ONNX's own runner."""

import unittest

import onnx.backend.test
import pytest
from onnx.backend.test import runner
from onnx.backend.test.case.test_case import TestCase as OnnxCase
from support import node_cases

from taut import backend

pytestmark = pytest.mark.usefixtures("unoptimised")

SAMPLE = (
    *("test_add_bcast", "test_conv_with_strides_padding", "test_dequantizepacked_q5_1", "test_lstm_defaults"),
    *("test_if", "test_nonzero_example", "test_qlinearconv", "test_reshape_zero_dim", "test_top_k", "test_shape"),
)


def test_the_runner_passes_a_sample(monkeypatch):
    # Making every case takes the runner long, so it is handed the ones that are kept on disk.
    cases = [
        OnnxCase(case.name, case.name, None, None, case.model, case.data_sets, "node", case.rtol, case.atol)
        for case in node_cases.all_cases()
        if case.name in SAMPLE
    ]
    monkeypatch.setattr(runner, "load_model_tests", lambda kind: cases if kind == "node" else [])
    result = unittest.TestResult()
    onnx.backend.test.BackendTest(backend, __name__).test_suite.run(result)
    assert result.failures + result.errors == []
    assert result.testsRun - len(result.skipped) == len(SAMPLE)  # those for CUDA are skipped
