"""com.microsoft's GroupQueryAttention, beside ONNX Runtime."""

import numpy as np
import pytest
from support.draws import Draw, check_node
from support.onnx_models import assert_same, one_node, run_interpreter, run_onnxruntime

import taut
from taut.errors import InputError, UnsupportedError

NODE = {"domain": "com.microsoft", "outputs": 3, "num_heads": 4, "kv_num_heads": 2}
DEPTH = 16


def arguments(lengths, count, room, packed=False, rotated=0, seed=0):
    """`lengths` count the `count` new tokens too. The cache has `room`, and is zero where it holds nothing."""
    draw, batch = Draw(seed), len(lengths)
    q, k, v = (draw.normal(batch, count, heads * DEPTH) for heads in (4, 2, 2))
    held = np.arange(room)[:, None] < np.reshape(lengths, (-1, 1, 1, 1)) - count
    past = [draw.normal(batch, 2, room, DEPTH) * held if room else None for _ in range(2)]
    new = [np.concatenate([q, k, v], 2), None, None] if packed else [q, k, v]
    angles = Draw(1).normal(12, rotated // 2)
    tables = [np.cos(angles), np.sin(angles)] if rotated else []
    return [*new, *past, np.array(lengths, np.int32) - 1, np.array(max(lengths), np.int32), *tables]


@pytest.mark.parametrize(
    ("lengths", "count", "room"),
    [([5, 5], 5, 0), ([5], 5, 9), ([7], 1, 6), ([7, 4], 1, 6), ([3, 6], 1, 9), ([8], 3, 5), ([8], 3, 10)],
)
@pytest.mark.parametrize(
    ("form", "attributes"),
    [
        ({}, {}),
        ({"packed": True, "rotated": 16}, {"do_rotary": 1, "scale": 0.5}),
        ({"rotated": 16}, {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 3}),
    ],
)
def test_prompts_and_steps_in_a_growing_or_a_fixed_cache(lengths, count, room, form, attributes):
    inputs = arguments(lengths, count, room, **form)
    check_node("GroupQueryAttention", inputs, open_axes=[".s.", ".s.", ".s.", "..p.", "..p."], **NODE, **attributes)


def test_given_positions_and_a_bias_are_used():
    extras = [np.array([[9], [2]]), Draw(2).normal(2, 1, 1, 7)]
    check_node("GroupQueryAttention", [*arguments([7, 4], 1, 6, rotated=16), *extras], do_rotary=1, **NODE)


def test_padding_on_the_right_of_a_prompt_changes_nothing_before_it():
    model, feeds = one_node("GroupQueryAttention", arguments([5, 3], 5, 0), **NODE)
    (ours, *_), (theirs, *_) = run_interpreter(model, feeds), run_onnxruntime(model, feeds)
    assert_same([ours[0], ours[1, :3]], [theirs[0], theirs[1, :3]], atol=1e-5)


@pytest.mark.parametrize("attributes", [{"softcap": 30.0}, {"smooth_softmax": 1}, {"causal": 0}, {"from_next_year": 1}])
def test_what_would_change_the_result_is_refused(attributes):
    with pytest.raises(UnsupportedError, match=next(iter(attributes))):
        run_interpreter(*one_node("GroupQueryAttention", arguments([5], 5, 0), **NODE, **attributes))


def test_compiled_code_keeps_the_cache_as_state():
    model, feeds = one_node("GroupQueryAttention", arguments([1], 1, 4, rotated=16), do_rotary=1, **NODE)
    compiled = taut.compile(model, state={"y1": "x3", "y2": "x4"}, target="generic", threads=1)
    cache = {name: feeds[name] for name in ("x3", "x4")}
    for length in range(1, 6):
        step = arguments([length], 1, 4, rotated=16, seed=length)
        feeds = {f"x{index}": step[index] for index in (0, 1, 2, 5, 6, 7, 8)}
        if length <= 4:
            expected, cache["x3"], cache["x4"] = run_onnxruntime(model, feeds | cache)
            assert_same([compiled.run(feeds)["y0"]], [expected], atol=1e-5)
    with pytest.raises(InputError):
        compiled.run(feeds)
