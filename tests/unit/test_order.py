"""The order of steps, against the workspace that the model's own order would need."""

import numpy as np
from support import compiled

from taut import ir
from taut.ir.dtypes import F32


def test_branches_that_a_model_interleaves_are_finished_one_at_a_time(tmp_path):
    rng = np.random.default_rng(0)

    def weights(*shape):
        return ir.constant(rng.standard_normal(shape), F32)

    def body(x):
        wide = [x @ weights(8, 512) for _ in range(6)]
        return ir.concat([each @ weights(512, 4) for each in wide], 1)

    module = compiled.module_of(body, (F32, (32, 8)))
    program = compiled.translate(module, "generic")
    assert program.arena_bytes == 32 * 512 * 4
    (runner,) = compiled.build([program], tmp_path)
    compiled.compare_with_interpreter(module, runner, [compiled.draw(rng, module, None)])


def test_the_branch_that_needs_most_goes_first():
    def body(x):
        kept = ir.scan("add", x, 1)
        wide = ir.scan("add", ir.concat([x] * 4, 1), 1)
        return ir.scan("max", kept * ir.reduce("add", ir.scan("max", wide, 0), [0, 1]), 1)

    program = compiled.translate(compiled.module_of(body, (F32, (16, 64))), "generic")
    assert program.arena_bytes <= 4 * 16 * 64 * 4 + 64
