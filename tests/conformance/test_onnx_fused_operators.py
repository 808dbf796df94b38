"""The float operators that ONNX Runtime's optimisers leave, beside ONNX Runtime."""

from functools import partial

import numpy as np
import pytest
from support.draws import Draw, check_node
from support.onnx_models import one_node, run_interpreter

from taut.errors import UnsupportedError

check = partial(check_node, domain="com.microsoft")
ROWS = Draw(0).normal(2, 5, 8)


def integers(values):
    return np.array(values, np.int32)


@pytest.mark.parametrize(
    ("op_type", "biased"), [("Gelu", 0), ("BiasGelu", 1), ("FastGelu", 0), ("FastGelu", 1), ("QuickGelu", 0)]
)
def test_gelus(op_type, biased):
    check(op_type, [ROWS], [Draw(1).normal(8)] * biased)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", None), ("Tanh", None), ("LeakyRelu", [0.3]), ("Clip", [-0.5, 1.0]), ("HardSigmoid", [0.3, 0.4])],
)
def test_fused_conv_adds_before_its_activation(activation, parameters):
    draw = Draw(1)
    inputs = [draw.normal(1, 2, 5, 5), draw.normal(3, 2, 3, 3), draw.normal(3), draw.normal(1, 3, 5, 5)]
    check("FusedConv", inputs, pads=[1] * 4, activation=activation, activation_params=parameters)


@pytest.mark.parametrize(
    "attributes",
    [
        {"activation": "Sigmoid"},
        {"activation": "LeakyRelu", "activation_alpha": 0.2},
        {"activation": "Selu", "activation_alpha": 1.2, "activation_gamma": 0.7},
        {"activation": "ScaledTanh", "activation_alpha": 1.2, "activation_beta": 0.7},
    ],
)
def test_fused_gemm(attributes):
    draw = Draw(1)
    check("FusedGemm", [ROWS[0]], [draw.normal(3, 8), draw.normal(3)], transB=1, alpha=0.5, **attributes)


@pytest.mark.parametrize("seed", range(10))
def test_fused_matmul(seed):
    draw = Draw(seed)
    flags = {name: draw.flag() for name in ("transA", "transB", "transBatchA", "transBatchB")}
    check("FusedMatMul", draw.normal(2, 3, 3, 3, 3), alpha=0.5, **flags)


@pytest.mark.parametrize(
    ("op_type", "vectors"), [("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)]
)
@pytest.mark.parametrize("skip_shape", [(2, 5, 8), (5, 8)])
def test_skip_norms(op_type, vectors, skip_shape):
    draw = Draw(1)
    check(
        op_type, [ROWS, draw.normal(*skip_shape)], draw.normal(vectors, 8), open_axes=["nt."], outputs=4, epsilon=0.01
    )


@pytest.mark.parametrize("seed", range(8))
def test_embed_layer_norm(seed):
    draw = Draw(seed)
    tokens, segments, positions = (integers(draw.ints(10, 0, high)).reshape(2, 5) for high in (9, 1, 6))
    segments = draw.perhaps(segments)
    tables = [draw.normal(10, 8), draw.normal(7, 8), None if segments is None else draw.normal(2, 8)]
    mask = draw.perhaps(integers([[1, 1, 1, 0, 0], [1] * 5]))
    inputs = [tokens, segments, *tables, *draw.normal(2, 8), mask, draw.perhaps(positions)]
    check("EmbedLayerNormalization", inputs, open_axes=["nt", "nt"], outputs=3)


def draw_mask(draw, queries, keys):
    """In any of its forms. The first key always shows."""
    flags = integers(draw.ints(2 * queries * keys, 0, 1)).reshape(2, queries, keys)
    flags[..., 0] = 1
    return draw.choice([None, flags, flags[:, 0].copy(), integers(draw.ints(2, 1, keys))])


@pytest.mark.parametrize("seed", range(20))
def test_attention(seed):
    draw = Draw(seed)
    past = draw.perhaps(draw.normal(2, 2, 2, 3, 4))
    keys, widths = (5, [8, 8, 6]) if past is None else (8, [8, 8, 8])
    inputs = [ROWS, draw.normal(8, sum(widths), scale=0.4), draw.normal(sum(widths)), draw_mask(draw, 5, keys), past]
    inputs.append(draw.perhaps(draw.normal(1, 2, 5, keys)) if past is None else None)
    attributes = {"qkv_hidden_sizes": widths, "unidirectional": draw.flag(), "scale": draw.perhaps(0.3)}
    check("Attention", inputs, open_axes=[".t."], outputs=1 if past is None else 2, num_heads=2, **attributes)


def test_attention_with_padding_on_both_sides():
    draw = Draw(1)
    check("Attention", [ROWS], [draw.normal(8, 24, scale=0.4), draw.normal(24), integers([5, 4, 2, 1])], num_heads=2)


@pytest.mark.parametrize("seed", range(30))
def test_multi_head_attention(seed):
    draw = Draw(seed)
    queries, form = draw.choice([1, 3, 5]), draw.choice(["rows", "past", "heads"])
    new_keys = draw.choice([queries, 4])
    keys = new_keys + 3 * (form == "past")
    inputs = [
        ROWS[:, :queries].copy(),
        *(draw.normal(2, 2, 2, keys, 4) if form == "heads" else draw.normal(2, 2, new_keys, 8)),
        draw.perhaps(draw.normal(24)),
        draw_mask(draw, queries, keys),
        draw.perhaps(draw.normal(2, 1, queries, keys)),
        *(draw.normal(2, 2, 2, 3, 4) if form == "past" else ()),
    ]
    outputs = 3 if form == "past" else 1
    causal = draw.flag() if queries in (1, new_keys) else 0
    check("MultiHeadAttention", inputs, open_axes=["n.."], outputs=outputs, num_heads=2, unidirectional=causal)


@pytest.mark.parametrize("seed", range(10))
def test_rotary_embedding(seed):
    draw = Draw(seed)
    x = draw.choice([ROWS, draw.normal(2, 2, 5, 4)])
    positions = draw.choice([np.array([3]), np.array(draw.ints(10, 0, 8)).reshape(2, 5)])
    pairs, attributes = draw.choice([(2, {}), (1, {"rotary_embedding_dim": 2, "num_heads": 2})])
    check("RotaryEmbedding", [x, positions], draw.normal(2, 9, pairs), interleaved=draw.flag(), **attributes)


@pytest.mark.parametrize("option", ["do_rotary", "past_present_share_buffer"])
def test_options_that_are_not_implemented_are_refused_by_name(option):
    model, feeds = one_node(
        "Attention", [ROWS], [Draw(1).normal(8, 24)], domain="com.microsoft", num_heads=2, **{option: 1}
    )
    with pytest.raises(UnsupportedError, match=option):
        run_interpreter(model, feeds)
