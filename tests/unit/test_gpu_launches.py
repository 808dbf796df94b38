"""Which steps share a launch on a GPU, and which need none."""

import re

import numpy as np
from support import compiled

from taut import ir
from taut.ir.dtypes import F32, I64
from taut.options import check


def code_of(body, *types, math=None):
    target = check(target="cuda", compute_capability="8.7", math=math).target
    return compiled.translate(compiled.module_of(body, *types), target, math=math).code


def steps_in_each_launch(body, *types):
    return [call.count("step_") for call in re.findall(r"TAUT_TRY\((?!cuda)[^;]*;", code_of(body, *types))]


def convolve(x, groups=1):
    weights = np.random.default_rng(0).standard_normal((8, 8 // groups, 3, 3), np.float32)
    return ir.conv(x, ir.constant(weights), [1, 1], [1, 1], [(1, 1), (1, 1)], groups)


def test_an_image_and_its_borders_are_written_in_one_launch():
    assert steps_in_each_launch(convolve, (F32, (1, 8, 6, 6))) == [3, 1]


def test_a_step_that_reads_or_overwrites_another_waits_for_it():
    def sums_of_sums(x):
        return ir.reduce("max", ir.reduce("add", x, [0]), [1])

    assert steps_in_each_launch(sums_of_sums, (F32, (40, 40))) == [1, 1]
    assert steps_in_each_launch(lambda x, patch: ir.update(x, patch, [2]), (F32, (9,)), (F32, (3,))) == [1, 1]


def test_the_same_bound_is_checked_once():
    def body(keys, values, patch, position):
        start = ir.measure(position, 0, 9)
        return ir.update(keys, patch, [start]), ir.update(values, patch, [start])

    code = code_of(body, (F32, (9,)), (F32, (9,)), (F32, (3,)), (I64, ()))
    assert code.count("TAUT_TRY(step_require") == 1


def test_fp16_narrows_what_a_product_reads_and_not_what_a_depthwise_filter_does():
    code = code_of(lambda x: convolve(convolve(x, groups=8)), (F32, (1, 8, 6, 6)), math="fp16")
    assert re.findall(r"using [AB] = (\w+);", code) == ["float", "float", "__half", "__half"]
