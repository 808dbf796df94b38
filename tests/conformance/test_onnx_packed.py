"""DequantizePacked, as compiled C, against ONNX's reference implementation."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from support.onnx_models import make_model

import taut
from taut.frontends.onnx import read
from taut.nn.block_formats import FORMATS


def unpack(name, rows):
    """A node, and random bytes for it."""
    layout = FORMATS[name]
    node = helper.make_node(
        "DequantizePacked", [name], [f"{name}_real"], format=f"gguf:{name}", shape=[rows, 2 * layout.elements]
    )
    return node, np.random.default_rng(0).integers(0, 256, 2 * rows * layout.nbytes, np.uint8)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # random scales overflow, or are NaN
def test_every_format_gives_the_values_of_the_reference():
    nodes, payloads = zip(*(unpack(name, 20) for name in FORMATS), strict=True)
    feeds = dict(zip(FORMATS, payloads, strict=True))
    model = make_model(nodes, feeds, [node.output[0] for node in nodes], opset=29)
    found = taut.compile(model, threads=1).run(feeds)
    for (name, got), want in zip(found.items(), ReferenceEvaluator(model).run(None, feeds), strict=True):
        np.testing.assert_array_equal(got, want, name)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_large_constant_weights_are_decoded_at_compile_time():
    node, payload = unpack("q4_k", 1024)
    model = make_model([node], {}, node.output, {"q4_k": payload}, opset=29)
    (weights,) = read(model).build({}, {}, {}).graph.outputs
    np.testing.assert_array_equal(weights.data, ReferenceEvaluator(model).run(None, {})[0])


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [("gguf:iq1_s", [256], "is not one of"), ("gguf:q4_0", [64], "36 bytes"), ("gguf:q4_0", [2, 16], "blocks of 32")],
)
def test_a_payload_that_does_not_fit_is_refused(name, shape, message):
    node = helper.make_node("DequantizePacked", ["x"], ["y"], format=name, shape=shape)
    with pytest.raises(taut.TautError, match=message):
        taut.compile(make_model([node], {"x": np.zeros(18, np.uint8)}, ["y"], opset=29))
