"""A product with one matrix of a constant stack, chosen at run time, against NumPy in float64."""

import numpy as np
from support import compiled, matrices

from taut import ir
from taut.ir import dims
from taut.ir.dtypes import BF16, F16, F32, I32

DEPTH, COLUMNS = 67, 130
# Each matrix would choose a code of its own: sparse or dense, wide or narrow, and float32 that fits in a half.
KINDS = ("trained", "pruned", "drifting", "masked")


def stack_of(dtype):
    stack = np.stack([matrices.draw(seed, dtype, (DEPTH, COLUMNS), kind) for seed, kind in enumerate(KINDS)])
    stack[0] = stack[0].astype(BF16)
    return stack


def module_for(stack):
    def body(x, member):
        return ir.matmul_by_member(x, ir.constant(stack), ir.measure(member, 0, len(stack) - 1))

    return compiled.module_of(body, (F32, (1, dims.bounded("rows", 1, 6), DEPTH)), (I32, (1,)))


def test_each_member_gives_its_own_product_and_compression_changes_no_bit(tmp_path):
    stacks = [stack_of(F32), stack_of(BF16), stack_of(F16)[:1]]
    settings = [{"compress": "never"}, {"compress": "always"}]
    programs = [compiled.translate(module_for(stack), **each) for stack in stacks for each in settings]
    in_limbs = compiled.translate(module_for(stacks[0]), math="int8x3")
    *runners, limbs = compiled.build([*programs, in_limbs], tmp_path)
    assert ["taut_code" in program.code for program in programs] == [False, True] * len(stacks)

    rng = np.random.default_rng(0)
    for stack, plain, coded in zip(stacks, runners[::2], runners[1::2], strict=True):
        for member, matrix in enumerate(stack):
            for rows in (1, 6):
                arrays = [rng.standard_normal((1, rows, DEPTH), F32), np.array([member], I32)]
                expected = arrays[0].astype(float) @ matrix.astype(float)
                found = [runner(arrays)[0] for runner in (plain, coded, *[limbs] * (stack is stacks[0]))]
                np.testing.assert_array_equal(found[0], found[1])
                for result in found:
                    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5 * np.abs(expected).max())
