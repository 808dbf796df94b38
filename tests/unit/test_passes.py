"""Each pass leaves a graph's results as they were."""

import numpy as np
import pytest
from support import compiled, random_graphs
from support.edge_graphs import EDGES

from taut import ir
from taut.errors import InputError, LimitError, OptionError
from taut.ir import dims, interpreter
from taut.ir.dtypes import BF16, BOOL, F16, F32, I64
from taut.passes.attention import find_attention
from taut.passes.fuse import fuse
from taut.passes.hoist import hoist_maps
from taut.passes.legalize import legalize
from taut.passes.round_weights import round_weights
from taut.passes.simplify import simplify

_WEIGHTS = np.random.default_rng(0).standard_normal((40, 40)).astype(F32)


@pytest.mark.parametrize("rewrite", [find_attention, hoist_maps, simplify, legalize, fuse])
def test_a_pass_keeps_the_results(rewrite):
    families = (random_graphs.matmul, random_graphs.conv, random_graphs.pool, random_graphs.tangle)
    families += (random_graphs.epilogues,)
    rng = np.random.default_rng(0)
    for module in [*(make() for make in EDGES.values()), *(family(seed) for family in families for seed in range(20))]:
        arrays = compiled.draw(rng, module, lambda symbol: symbol.high)
        arrays += [np.ones(port.shape, port.dtype) for port in module.state]
        try:
            expected = interpreter.run(module.graph, arrays)
        except InputError:
            with pytest.raises(InputError):
                interpreter.run(rewrite(module.graph), arrays)
        else:
            compiled.assert_close(interpreter.run(rewrite(module.graph), arrays), expected)


@pytest.mark.parametrize("name", ["attention_spelled_out", "attention_as_pytorch_exports_it", "attention_in_core_aten"])
def test_attention_that_is_spelled_out_is_found(name):
    operations = [node.op for node in find_attention(EDGES[name]().graph).nodes]
    assert "attention" in operations
    assert "matmul" not in operations


@pytest.mark.parametrize("dtype", [BF16, F16])
def test_rounding_changes_weights_and_float_tables_alone(dtype):
    def build(weights):
        def body(x, indices):
            tables = (weights, _WEIGHTS > 0)
            return x @ ir.constant(weights) + _WEIGHTS[0], *(ir.take(ir.constant(t), indices, 0) for t in tables)

        return compiled.module_of(body, (F32, (3, 40)), (I64, (5,))).graph

    arrays = [_WEIGHTS[:3], np.arange(5)]
    expected = interpreter.run(build(_WEIGHTS.astype(dtype).astype(F32)), arrays)
    assert expected[2].dtype == BOOL
    compiled.assert_close(interpreter.run(round_weights(build(_WEIGHTS), dtype), arrays), expected)


def test_weights_too_large_for_their_new_type_are_refused():
    module = compiled.module_of(lambda x: x @ ir.constant(_WEIGHTS * 1e6), (F32, (3, 40)))
    with pytest.raises(OptionError, match="too large for float16"):
        round_weights(module.graph, F16)


def test_a_huge_workspace_is_refused():
    module = compiled.module_of(lambda x: ir.flip(ir.scan("add", x, 0), 1) * x, (F32, (2**20, 2**20)))
    with pytest.raises(LimitError, match="TAUT_MAX_WORKSPACE_BYTES"):
        compiled.translate(module)


def test_more_tiles_than_the_grid_counts_are_refused():
    module = compiled.module_of(ir.matmul, (F32, (dims.bounded("n", 1, 2**24), 2)), (F32, (2, 2**24)))
    with pytest.raises(LimitError, match="tiles"):
        compiled.translate(module)
